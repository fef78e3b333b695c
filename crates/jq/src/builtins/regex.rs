//! Regular expressions, by Oniguruma, which is jq's own library.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use onig::{MatchParam, Regex, RegexOptions, Region, SearchOptions, Syntax};

use super::streams::value_of;
use super::text::append;
use super::{Filter, Function, Table};
use crate::interpreter::{Flow, Item, Out, Rest, Scope, collect};
use crate::stop::{Mistake, Result, Stop, unfit, unfit_value};
use crate::syntax::Term;
use crate::value::{Object, Value, operators};

const MOST_CACHED: usize = 256;

pub(super) const FUNCTIONS: Table<Function> = &[
    ("test", 1, |input, both| test(input, &unpack(&both[0])?)),
    ("test", 2, test),
    ("_matches", 1, |input, both| {
        matches(input, &unpack(&both[0])?)
    }),
    ("_matches", 2, matches),
    ("_split", 2, split),
];
pub(super) const FILTERS: Table<Filter> = &[("_sub", 3, substitute)];

struct Search<'a> {
    text: &'a str,
    regex: Rc<Regex>,
    is_global: bool,
}

/// Where in the text a match is, and each of its groups that took part, in bytes.
struct Match {
    whole: Range<usize>,
    groups: Vec<Option<Range<usize>>>,
}

impl<'a> Search<'a> {
    fn new(input: &'a Value, pattern: &Value, flags: &Value) -> Result<Self> {
        let Some(text) = input.as_str() else {
            let problem = "cannot be matched, as it is not a string";
            return Err(unfit_value(input, problem));
        };
        let (pattern, flags) = match (pattern, flags) {
            (Value::String(pattern), Value::Null) => (pattern, ""),
            (Value::String(pattern), Value::String(flags)) => (pattern, &**flags),
            (Value::String(_), other) | (other, _) => {
                return Err(unfit_value(other, "is not a string"));
            }
        };
        Ok(Self {
            text,
            regex: compiled(pattern, options(flags)?)?,
            is_global: flags.contains('g'),
        })
    }

    fn find_from(&self, start: usize) -> Result<Option<Match>> {
        let mut region = Region::new();
        let found = self.regex.search_with_param(
            self.text,
            start,
            self.text.len(),
            SearchOptions::SEARCH_OPTION_NONE,
            Some(&mut region),
            MatchParam::default(),
        );
        let found = found
            .map_err(|_| Stop::Unsupported("has a regular expression that backtracks too much"))?;
        let range = |group| region.pos(group).map(|(start, end)| start..end);
        Ok(found.and_then(|_| range(0)).map(|whole| Match {
            whole,
            groups: (1..region.len()).map(range).collect(),
        }))
    }

    /// After an empty match jq moves on by a byte, and so can match again within a character.
    fn find_all(&self) -> Result<Vec<Match>> {
        let mut all = Vec::new();
        let mut start = 0;
        while start <= self.text.len()
            && let Some(mut found) = self.find_from(start)?
        {
            start = found.whole.end + usize::from(found.whole.is_empty());
            if found.whole.is_empty() {
                let boundary = self.text.ceil_char_boundary(found.whole.end);
                found.whole = boundary..boundary;
            } else if self.text.get(found.whole.clone()).is_none() {
                return Err(Stop::Unsupported("matched a part of a character"));
            }
            all.push(found);
            if !self.is_global {
                break;
            }
        }
        Ok(all)
    }

    fn slice(&self, range: Range<usize>) -> &'a str {
        self.text.get(range).unwrap_or_default()
    }

    /// The name of each group that has one.
    fn names(&self) -> Vec<Option<String>> {
        let mut names = vec![None; self.regex.captures_len()];
        self.regex.foreach_name(|name, groups| {
            for group in groups {
                names[*group as usize - 1] = Some(name.to_owned());
            }
            true
        });
        names
    }
}

impl Match {
    /// In an empty match, jq 1.7 has every group empty too.
    fn groups(&self) -> impl Iterator<Item = Option<Range<usize>>> {
        let all_empty = Some(self.whole.clone()).filter(Range::is_empty);
        let groups = self.groups.iter();
        groups.map(move |group| all_empty.clone().or(group.clone()))
    }
}

fn options(flags: &str) -> Result<RegexOptions> {
    let mut options = RegexOptions::REGEX_OPTION_CAPTURE_GROUP;
    for flag in flags.chars() {
        options |= match flag {
            'g' => RegexOptions::REGEX_OPTION_NONE,
            'i' => RegexOptions::REGEX_OPTION_IGNORECASE,
            'x' => RegexOptions::REGEX_OPTION_EXTEND,
            'n' => RegexOptions::REGEX_OPTION_FIND_NOT_EMPTY,
            'l' => RegexOptions::REGEX_OPTION_FIND_LONGEST,
            's' => RegexOptions::REGEX_OPTION_SINGLELINE,
            'm' => RegexOptions::REGEX_OPTION_MULTILINE,
            'p' => RegexOptions::REGEX_OPTION_MULTILINE | RegexOptions::REGEX_OPTION_SINGLELINE,
            _ => {
                let message = format!("{flags} is not a valid modifier string");
                return Err(Mistake::Parse.saying(message));
            }
        };
    }
    Ok(options)
}

fn compiled(pattern: &str, options: RegexOptions) -> Result<Rc<Regex>> {
    type Cache = HashMap<(String, RegexOptions), Rc<Regex>>;
    thread_local!(static CACHE: RefCell<Cache> = RefCell::default());
    CACHE.with_borrow_mut(|cache| {
        let key = (pattern.to_owned(), options);
        if let Some(regex) = cache.get(&key) {
            return Ok(regex.clone());
        }
        let regex = Regex::with_options(pattern, options, Syntax::perl_ng()).map_err(|error| {
            Mistake::Parse.saying(format!("Regex failure: {}", error.description()))
        })?;
        if cache.len() == MOST_CACHED {
            cache.clear();
        }
        Ok(cache.entry(key).or_insert(Rc::new(regex)).clone())
    })
}

/// A lone argument is a pattern, or `[pattern, flags]`.
fn unpack(argument: &Value) -> Result<[Value; 2]> {
    match (argument, argument.as_array()) {
        (pattern @ Value::String(_), _) | (_, Some([pattern])) => {
            Ok([pattern.clone(), Value::Null])
        }
        (_, Some([pattern, flags, ..])) => Ok([pattern.clone(), flags.clone()]),
        _ => {
            let message = format!("{} not a string or array", argument.type_name());
            Err(unfit(argument, message))
        }
    }
}

fn test(input: &Value, arguments: &[Value]) -> Result<Value> {
    let search = Search::new(input, &arguments[0], &arguments[1])?;
    Ok(search.find_from(0)?.is_some().into())
}

fn matches(input: &Value, arguments: &[Value]) -> Result<Value> {
    let search = Search::new(input, &arguments[0], &arguments[1])?;
    let names = search.names();
    let offset = |range: &Range<usize>| {
        let characters = search.slice(0..range.start).chars().count();
        ("offset", characters.into())
    };
    let length = |range| ("length", search.slice(range).chars().count().into());
    let string = |range| ("string", search.slice(range).into());
    let capture = |(group, name): (Option<Range<usize>>, &Option<String>)| {
        let name = ("name", name.as_deref().map(Value::from).unwrap_or_default());
        // jq's keys come in these orders.
        Value::object(match group {
            None => [
                ("offset", (-1.0).into()),
                ("string", Value::Null),
                length(0..0),
                name,
            ],
            Some(at) if at.is_empty() => [offset(&at), string(0..0), length(0..0), name],
            Some(at) => [offset(&at), length(at.clone()), string(at), name],
        })
    };
    let described = |found: Match| {
        let captures = found.groups().zip(&names).map(capture).collect();
        let at = found.whole;
        Value::object([
            offset(&at),
            length(at.clone()),
            string(at),
            ("captures", captures),
        ])
    };
    Ok(search.find_all()?.into_iter().map(described).collect())
}

fn split(input: &Value, arguments: &[Value]) -> Result<Value> {
    let Some([flags]) = arguments[1].as_array() else {
        return Err(Stop::Unsupported("split with flags that are not one value"));
    };
    let flags = operators::add("g".into(), flags.clone())?;
    let search = Search::new(input, &arguments[0], &flags)?;
    let mut pieces = Vec::new();
    let mut end = 0;
    for found in search.find_all()? {
        pieces.push(search.slice(end..found.whole.start));
        end = found.whole.end;
    }
    pieces.push(search.slice(end..search.text.len()));
    Ok(pieces.into_iter().collect())
}

/// The replacement is run on each match's named groups. Its nth result goes into the nth text.
fn substitute<'a>(arguments: &'a [Term], scope: &Scope<'a>, input: Item, out: Out) -> Flow<'a> {
    let pattern = value_of(&arguments[0], scope)?;
    let search = Search::new(&input.value, &pattern, &value_of(&arguments[1], scope)?)?;
    let names = search.names();
    let mut texts = Vec::<String>::new();
    let mut end = 0;
    for found in search.find_all()? {
        let named = found.groups().zip(&names).filter_map(|(group, name)| {
            let text = group.map(|range| search.slice(range).into());
            Some((name.as_deref()?.into(), text.unwrap_or_default()))
        });
        let replacements = collect(&arguments[2], scope, Object::from_iter(named).into())?;
        texts.resize(texts.len().max(replacements.len()), String::new());
        for (text, replacement) in texts.iter_mut().zip(replacements) {
            let mut piece = search.slice(end..found.whole.start).to_owned();
            append(&mut piece, &replacement)?;
            text.push_str(&piece);
        }
        end = found.whole.end;
    }
    if texts.is_empty() {
        return input.gives(input.value.clone());
    }
    for text in texts {
        out(input.computed((text + search.slice(end..search.text.len())).into()))?;
    }
    Ok(Rest::Nothing)
}
