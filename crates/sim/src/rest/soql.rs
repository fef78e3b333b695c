//! Parses SOQL and checks it against the object that it names.

use std::cmp::Ordering;
use std::iter::Peekable;
use std::str::Chars;

use serde_json::Value;

use crate::org::{Column, Kind, Object};
use crate::{Error, Result};

const MAX_NESTING: usize = 64;

/// A parsed query.
pub struct Query<'a> {
    pub object: &'a Object,
    /// None for `COUNT()`.
    pub columns: Vec<&'a Column>,
    pub parents: Vec<ParentColumn>,
    pub filter: Filter<'a>,
    /// Each column, and whether it is descending.
    pub order: Vec<(&'a Column, bool)>,
    pub limit: usize,
}

/// A field of a parent, as in `Account.Name`.
pub struct ParentColumn {
    pub relationship: String,
    pub lookup: Column,
    pub entity: String,
    pub column: Column,
}

impl ParentColumn {
    fn new(child: &Object, relationship: &str, field: &str, objects: &[Object]) -> Result<Self> {
        let (lookup, entities) = child.relationship(relationship)?;
        let parent = objects
            .iter()
            .find(|object| entities == [object.name.as_str()]);
        let parent = parent.ok_or_else(|| {
            Error::new(
                "INVALID_FIELD",
                format!("No such column '{field}' on entity 'Name'."),
            )
        })?;
        Ok(Self {
            relationship: relationship.into(),
            lookup: lookup.clone(),
            entity: parent.name.clone(),
            column: parent.visible_column(field)?.clone(),
        })
    }
}

/// A `WHERE` clause.
pub enum Filter<'a> {
    All(Vec<Filter<'a>>),
    Any(Vec<Filter<'a>>),
    /// Holds if the column compares with the value, which is in its stored form, in one of these
    /// ways.
    Compare(&'a Column, &'static [Ordering], Value),
}

#[derive(Debug, PartialEq)]
enum Token {
    /// A keyword, name, operator, bracket or unquoted literal.
    Bare(String),
    Quoted(String),
}

pub fn parse<'a>(text: &str, objects: &'a [Object]) -> Result<Query<'a>> {
    let mut tokens = Tokens(tokenize(text)?.into_iter().peekable());
    tokens.expect("SELECT")?;
    let names = if tokens.accept("COUNT") {
        tokens.expect("(")?;
        tokens.expect(")")?;
        Vec::new()
    } else {
        tokens.list(Tokens::bare)?
    };
    tokens.expect("FROM")?;
    let entity = tokens.bare()?;
    let object = objects
        .iter()
        .find(|object| object.name.eq_ignore_ascii_case(&entity));
    let object = object.ok_or_else(|| {
        Error::new(
            "INVALID_TYPE",
            format!("sObject type '{entity}' is not supported."),
        )
    })?;
    let mut columns: Vec<&Column> = Vec::new();
    let mut parents = Vec::new();
    for name in names {
        if let Some((relationship, field)) = name.split_once('.') {
            parents.push(ParentColumn::new(object, relationship, field, objects)?);
            continue;
        }
        let column = object.visible_column(&name)?;
        if columns.iter().any(|selected| selected.name == column.name) {
            return Err(Error::new(
                "INVALID_FIELD",
                format!("duplicate field selected: {name}"),
            ));
        }
        columns.push(column);
    }
    let filter = if tokens.accept("WHERE") {
        tokens.filter(object, 0)?
    } else {
        Filter::All(Vec::new())
    };
    let mut order = Vec::new();
    if tokens.accept("ORDER") {
        tokens.expect("BY")?;
        order = tokens.list(|tokens| {
            let column = tokens.comparable(object, &object.quirks.unsortable)?;
            let descending = !tokens.accept("ASC") && tokens.accept("DESC");
            Ok((column, descending))
        })?;
    }
    let mut limit = usize::MAX;
    if tokens.accept("LIMIT") {
        limit = tokens
            .bare()?
            .parse()
            .map_err(|_| malformed("LIMIT takes a whole number"))?;
    }
    match tokens.0.next() {
        None => Ok(Query {
            object,
            columns,
            parents,
            filter,
            order,
            limit,
        }),
        extra => Err(unexpected(extra)),
    }
}

struct Tokens(Peekable<std::vec::IntoIter<Token>>);

impl Tokens {
    fn accept(&mut self, word: &str) -> bool {
        self.0
            .next_if(|token| matches!(token, Token::Bare(bare) if bare.eq_ignore_ascii_case(word)))
            .is_some()
    }

    fn expect(&mut self, word: &str) -> Result<()> {
        if self.accept(word) {
            Ok(())
        } else {
            Err(unexpected(self.0.next()))
        }
    }

    fn bare(&mut self) -> Result<String> {
        match self.0.next() {
            Some(Token::Bare(word)) => Ok(word),
            other => Err(unexpected(other)),
        }
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// SOQL has no precedence: AND and OR mix only through parentheses.
    fn filter<'a>(&mut self, object: &'a Object, depth: usize) -> Result<Filter<'a>> {
        let mut terms = vec![self.term(object, depth)?];
        while self.accept("OR") {
            terms.push(self.term(object, depth)?);
        }
        if terms.len() > 1 {
            return Ok(Filter::Any(terms));
        }
        while self.accept("AND") {
            terms.push(self.term(object, depth)?);
        }
        Ok(Filter::All(terms))
    }

    fn term<'a>(&mut self, object: &'a Object, depth: usize) -> Result<Filter<'a>> {
        use Ordering::{Equal, Greater, Less};
        if self.accept("(") {
            if depth == MAX_NESTING {
                return Err(malformed("the query is nested too deeply"));
            }
            let filter = self.filter(object, depth + 1)?;
            self.expect(")")?;
            return Ok(filter);
        }
        let column = self.comparable(object, &object.quirks.unfilterable)?;
        if self.accept("IN") {
            self.expect("(")?;
            let choices =
                self.list(|tokens| Ok(Filter::Compare(column, &[Equal], tokens.literal(column)?)))?;
            self.expect(")")?;
            return Ok(Filter::Any(choices));
        }
        let orderings: &[Ordering] = match self.bare()?.as_str() {
            "=" => &[Equal],
            "!=" | "<>" => &[Less, Greater],
            "<" => &[Less],
            "<=" => &[Less, Equal],
            ">" => &[Greater],
            ">=" => &[Greater, Equal],
            other => return Err(unexpected(Some(Token::Bare(other.into())))),
        };
        Ok(Filter::Compare(column, orderings, self.literal(column)?))
    }

    fn comparable<'a>(&mut self, object: &'a Object, barred: &[String]) -> Result<&'a Column> {
        let column = object.visible_column(&self.bare()?)?;
        if matches!(column.kind, Kind::LongText | Kind::Address | Kind::Location)
            || barred.contains(&column.name)
        {
            return Err(Error::new(
                "INVALID_FIELD",
                format!("field '{}' can not be filtered or sorted", column.name),
            ));
        }
        Ok(column)
    }

    /// Text must be quoted, and nothing else may be.
    fn literal(&mut self, column: &Column) -> Result<Value> {
        if self.accept("null") {
            return Ok(Value::Null);
        }
        let is_text = column.kind.length() > 0;
        let value = match self.0.next() {
            Some(Token::Quoted(text)) if is_text => column.kind.store(&text.into()),
            Some(Token::Bare(word)) if !is_text => column
                .kind
                .store(&word.to_lowercase().parse().unwrap_or(Value::String(word))),
            Some(_) => None,
            None => return Err(unexpected(None)),
        };
        let code = if column.kind == Kind::Reference {
            "INVALID_QUERY_FILTER_OPERATOR"
        } else {
            "INVALID_FIELD"
        };
        let message = format!(
            "value of filter criterion for field '{}' is not of its type",
            column.name
        );
        value.ok_or_else(|| Error::new(code, message))
    }
}

fn tokenize(text: &str) -> Result<Vec<Token>> {
    let in_word = |c: &char| c.is_ascii_alphanumeric() || "_.:+-".contains(*c);
    let in_operator = |c: &char| "=!<>".contains(*c);
    let mut tokens = Vec::new();
    let mut chars = text.chars().peekable();
    while let Some(first) = chars.next() {
        let continues: &dyn Fn(&char) -> bool = match first {
            _ if first.is_whitespace() => continue,
            '\'' => {
                tokens.push(Token::Quoted(quoted(&mut chars)?));
                continue;
            }
            '(' | ')' | ',' => &|_| false,
            _ if in_word(&first) => &in_word,
            _ if in_operator(&first) => &in_operator,
            _ => return Err(malformed(&format!("unexpected character: {first}"))),
        };
        let rest = std::iter::from_fn(|| chars.next_if(continues));
        tokens.push(Token::Bare([first].into_iter().chain(rest).collect()));
    }
    Ok(tokens)
}

fn quoted(chars: &mut Peekable<Chars<'_>>) -> Result<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next() {
            Some('\'') => return Ok(text),
            None | Some('\n' | '\r') => return Err(malformed("a string is not closed")),
            Some('\\') => match chars.next().map(|c| c.to_ascii_lowercase()) {
                Some(same @ ('\'' | '"' | '\\')) => same,
                Some('n') => '\n',
                Some('r') => '\r',
                Some('t') => '\t',
                Some('b') => '\u{8}',
                Some('f') => '\u{c}',
                _ => return Err(malformed("invalid escape sequence")),
            },
            Some(other) => other,
        });
    }
}

fn unexpected(token: Option<Token>) -> Error {
    match token {
        Some(Token::Bare(text) | Token::Quoted(text)) => {
            malformed(&format!("unexpected token: '{text}'"))
        }
        None => malformed("unexpected token: '<EOF>'"),
    }
}

fn malformed(message: &str) -> Error {
    Error::new("MALFORMED_QUERY", message)
}
