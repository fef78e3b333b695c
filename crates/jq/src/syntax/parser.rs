//! The grammar of operators and bindings, with the precedence of jq 1.7.

use handoff_core::text::printable;

use super::scanner::{first_token, is_signed, is_word, skip_space_and_comments};
use super::{Binary, Function, Pattern, Term};
use crate::value::operators;

/// How high a tree may be. Everything that walks one recurses.
const HIGHEST: usize = 1000;

/// Binary operators, from the loosest to the tightest.
const LEVELS: [&[&str]; 7] = [
    &["//"],
    &["=", "|=", "+=", "-=", "*=", "/=", "%=", "//="],
    &["or"],
    &["and"],
    &["==", "!=", "<", "<=", ">", ">="],
    &["+", "-"],
    &["*", "/", "%"],
];
const ASSIGNMENTS: usize = 1;
const COMPARISONS: usize = 4;
const PRODUCTS: usize = 6;

pub(crate) struct Parsed<'a> {
    pub term: Term,
    /// The functions and variables that the expression uses and does not define.
    pub free: Vec<Name<'a>>,
}

/// A function or a `$variable`. `text` is a slice of the expression.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Name<'a> {
    pub text: &'a str,
    pub arity: usize,
}

pub(crate) struct SyntaxError<'a> {
    /// A slice of the expression.
    pub at: &'a str,
    pub problem: String,
}

pub(super) type Parse<'a, T = Term> = Result<T, SyntaxError<'a>>;

/// A deeply nested expression needs [`crate::on_large_stack`].
pub(crate) fn parse(text: &str) -> Parse<'_, Parsed<'_>> {
    let mut parser = Parser {
        rest: text,
        scope: Vec::new(),
        labels: Vec::new(),
        free: Vec::new(),
        commas_separate: false,
        depth: 0,
        deepest: 0,
    };
    let term = parser.enclosed("")?;
    let free = parser.free;
    Ok(Parsed { term, free })
}

pub(super) struct Parser<'a> {
    pub rest: &'a str,
    pub scope: Vec<Name<'a>>,
    labels: Vec<&'a str>,
    free: Vec<Name<'a>>,
    /// In an object's value, a comma begins the next entry.
    commas_separate: bool,
    depth: usize,
    /// The greatest depth within the term that is being read.
    deepest: usize,
}

impl<'a> Parser<'a> {
    pub fn peek(&mut self) -> &'a str {
        self.rest = skip_space_and_comments(self.rest);
        first_token(self.rest)
    }

    pub fn take(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = &self.rest[token.len()..];
        token
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let is_next = self.peek() == token;
        if is_next {
            self.take();
        }
        is_next
    }

    pub fn expect(&mut self, token: &str) -> Parse<'a, ()> {
        if self.eat(token) {
            return Ok(());
        }
        self.expected(match token {
            "" => "an operator or the end",
            ")" => "closing parenthesis",
            "]" => "closing bracket",
            "}" => "closing brace",
            _ => token,
        })
    }

    pub fn expected<T>(&mut self, wanted: &str) -> Parse<'a, T> {
        let at = self.peek();
        let found = match at.chars().next() {
            None => "the end".to_owned(),
            Some('!'..='~') => format!("`{}`", printable(at, 20)),
            // It may be invisible, or look like another: a no-break space, a curly quote.
            Some(other) => format!("the character U+{:04X}", u32::from(other)),
        };
        refuse(at, format!("expected {wanted}, found {found}"))
    }

    /// Notes the use of a function or a variable.
    pub fn mention(&mut self, text: &'a str, arity: usize) -> String {
        let name = Name { text, arity };
        if !self.scope.iter().rev().any(|known| *known == name) {
            self.free.push(name);
        }
        text.to_owned()
    }

    /// Reads something one level deeper. What it defines is in scope only within it.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parse<'a, T>) -> Parse<'a, T> {
        let (deepest_before, names, labels) = (self.deepest, self.scope.len(), self.labels.len());
        self.deepest = self.depth;
        self.depth += 1;
        self.grow()?;
        let result = read(self);
        self.depth -= 1;
        self.deepest = self.deepest.max(deepest_before);
        self.scope.truncate(names);
        self.labels.truncate(labels);
        result
    }

    /// Notes that the term read so far moves one level down, as `a + b` does in `a + b + c`.
    pub fn grow(&mut self) -> Parse<'a, ()> {
        self.deepest += 1;
        if self.deepest > HIGHEST {
            return refuse(self.rest, format!("it is nested more than {HIGHEST} deep"));
        }
        Ok(())
    }

    /// A whole expression, and the token that ends it.
    pub fn enclosed(&mut self, end: &str) -> Parse<'a> {
        let term = self.expression(false)?;
        self.expect(end)?;
        Ok(term)
    }

    pub fn expression(&mut self, commas_separate: bool) -> Parse<'a> {
        let outer = std::mem::replace(&mut self.commas_separate, commas_separate);
        let term = self.pipe();
        self.commas_separate = outer;
        term
    }

    fn pipe(&mut self) -> Parse<'a> {
        let mut stages = Vec::new();
        while stages.is_empty() || self.eat("|") {
            let mut terms = vec![self.operation(0)?];
            while !self.commas_separate && self.eat(",") {
                terms.push(self.operation(0)?);
            }
            stages.push(one_or(terms, Term::Comma));
        }
        Ok(one_or(stages, Term::Pipe))
    }

    /// Operands joined by the operators from `LEVELS[loosest]` on.
    fn operation(&mut self, loosest: usize) -> Parse<'a> {
        self.nested(|parser| {
            let mut left = parser.operand()?;
            let mut last_level = None;
            loop {
                let symbol = parser.peek();
                let level = LEVELS.iter().position(|level| level.contains(&symbol));
                let level = level.filter(|level| *level >= loosest);
                let (Some(level), Some(operator)) = (level, binary(symbol)) else {
                    return Ok(left);
                };
                let can_chain = !matches!(level, ASSIGNMENTS | COMPARISONS);
                if last_level.replace(level) == Some(level) && !can_chain {
                    return refuse(symbol, format!("this {symbol} needs parentheses"));
                }
                parser.take();
                parser.grow()?;
                let right = parser.operation(level + 1)?;
                left = Term::Binary(left.into(), operator, right.into());
            }
        })
    }

    fn operand(&mut self) -> Parse<'a> {
        if self.eat("-") {
            return Ok(Term::Negate(self.operation(PRODUCTS)?.into()));
        }
        if self.eat("try") {
            let body = self.nested(Self::operand)?;
            let handler = match self.eat("catch") {
                true => self.nested(Self::operand)?,
                false => Term::EMPTY,
            };
            return Ok(Term::Try(body.into(), handler.into()));
        }
        if self.eat("label") {
            let name = self.variable()?;
            self.expect("|")?;
            self.labels.push(name);
            return Ok(Term::Label(name.to_owned(), self.pipe()?.into()));
        }
        if self.peek() == "def" {
            return self.definitions();
        }
        let source = self.term()?;
        if !self.eat("as") {
            return Ok(source);
        }
        let (pattern, variables) = self.pattern()?;
        self.expect("|")?;
        self.scope.extend(variables);
        Ok(Term::Bind(source.into(), pattern, self.pipe()?.into()))
    }

    pub fn break_to_label(&mut self) -> Parse<'a> {
        let name = self.variable()?;
        if !self.labels.contains(&name) {
            return refuse(name, format!("there is no label {name}"));
        }
        Ok(Term::Break(name.to_owned()))
    }

    fn variable(&mut self) -> Parse<'a, &'a str> {
        if is_signed(self.peek(), '$') {
            return Ok(self.take());
        }
        self.expected("a variable")
    }

    fn definitions(&mut self) -> Parse<'a> {
        let mut functions = Vec::new();
        while self.eat("def") {
            if !is_word(self.peek()) {
                return self.expected("a name");
            }
            let text = self.take();
            let parameters = self.arguments(|parser| match is_word(parser.peek()) {
                true => Ok(parser.take()),
                false => parser.variable(),
            })?;
            self.expect(":")?;
            let arity = parameters.len();
            self.scope.push(Name { text, arity });
            functions.push(self.nested(|parser| parser.function(text, &parameters))?);
        }
        Ok(Term::Define(functions, self.pipe()?.into()))
    }

    fn function(&mut self, name: &str, parameters: &[&'a str]) -> Parse<'a, Function> {
        let as_filter = |parameter: &&'a str| parameter.trim_start_matches('$');
        let names = parameters.iter().flat_map(|name| [*name, as_filter(name)]);
        self.scope.extend(names.map(|text| Name { text, arity: 0 }));
        let mut body = self.enclosed(";")?;
        for variable in parameters.iter().rev().filter(|name| name.starts_with('$')) {
            self.grow()?;
            let pattern = Pattern::Variable((*variable).to_owned());
            body = Term::Bind(Term::call(as_filter(variable)).into(), pattern, body.into());
        }
        Ok(Function {
            name: name.to_owned(),
            parameters: parameters.iter().map(as_filter).map(String::from).collect(),
            body,
        })
    }

    /// `(a; b; c)`, if that comes next.
    pub fn arguments<T>(&mut self, read: fn(&mut Self) -> Parse<'a, T>) -> Parse<'a, Vec<T>> {
        let mut arguments = Vec::new();
        if self.eat("(") {
            while arguments.is_empty() || self.eat(";") {
                arguments.push(read(self)?);
            }
            self.expect(")")?;
        }
        Ok(arguments)
    }

    /// A pattern, and its variables, which are not in scope yet.
    pub fn pattern(&mut self) -> Parse<'a, (Pattern, Vec<Name<'a>>)> {
        let mut variables = Vec::new();
        let pattern = self.subpattern(&mut variables)?;
        Ok((pattern, variables))
    }

    fn subpattern(&mut self, variables: &mut Vec<Name<'a>>) -> Parse<'a, Pattern> {
        let mut parts = Vec::new();
        let mut part = |parser: &mut Self, key: Option<Term>, parts: &mut Vec<_>| {
            let key = key.unwrap_or(Term::Literal(parts.len().into()));
            parts.push((key, parser.nested(|parser| parser.subpattern(variables))?));
            Ok(())
        };
        if self.eat("[") {
            while parts.is_empty() || self.eat(",") {
                part(self, None, &mut parts)?;
            }
            self.expect("]")?;
        } else if self.eat("{") {
            while parts.is_empty() || self.eat(",") {
                let token = self.peek();
                let key = if is_signed(token, '$') {
                    part(self, Some(Term::text(&token[1..])), &mut parts)?;
                    if self.peek() != ":" {
                        continue;
                    }
                    Term::text(&token[1..])
                } else {
                    self.key()?
                };
                self.expect(":")?;
                part(self, Some(key), &mut parts)?;
            }
            self.expect("}")?;
        } else {
            let text = self.variable()?;
            if variables.iter().any(|known| known.text == text) {
                return refuse(text, format!("the pattern has {text} twice"));
            }
            variables.push(Name { text, arity: 0 });
            return Ok(Pattern::Variable(text.to_owned()));
        }
        Ok(Pattern::Parts(parts))
    }
}

pub(super) fn refuse<T>(at: &str, problem: impl Into<String>) -> Parse<'_, T> {
    let problem = problem.into();
    Err(SyntaxError { at, problem })
}

fn one_or(terms: Vec<Term>, several: fn(Vec<Term>) -> Term) -> Term {
    <[Term; 1]>::try_from(terms).map_or_else(several, |[term]| term)
}

fn binary(symbol: &str) -> Option<Binary> {
    Some(match symbol {
        "and" => Binary::And,
        "or" => Binary::Or,
        "//" => Binary::Alternative,
        "=" => Binary::Assign,
        "|=" => Binary::Update,
        _ => match operators::named(symbol) {
            Some(operator) if LEVELS[COMPARISONS].contains(&symbol) => Binary::Compare(operator),
            Some(operator) => Binary::Calculate(operator),
            None => Binary::UpdateWith(operators::named(symbol.strip_suffix('=')?)?),
        },
    })
}
