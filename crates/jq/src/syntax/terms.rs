//! The grammar of what stands between operators: literals, paths, calls and blocks.

use super::parser::{Parse, Parser, refuse};
use super::scanner::{is_number, is_signed, is_word};
use super::{Fold, Term};
use crate::value::{Number, Value, json};

/// Words that cannot begin a term.
const KEYWORDS: [&str; 11] = [
    "and", "as", "catch", "def", "elif", "else", "end", "label", "or", "then", "try",
];

impl<'a> Parser<'a> {
    /// A term with all that follows it, such as `.a`, `[0]` and `?`.
    pub fn term(&mut self) -> Parse<'a> {
        let mut term = self.primary()?;
        loop {
            let token = self.peek();
            term = if is_signed(token, '.') {
                self.take();
                term.index(Term::text(&token[1..]), self.eat("?"))
            } else if self.eat("?") {
                Term::Try(term.into(), Term::EMPTY.into())
            } else if self.eat(".") || token == "[" {
                match self.eat("[") {
                    true => self.brackets(term)?,
                    false => term.index(self.string()?, self.eat("?")),
                }
            } else {
                return Ok(term);
            };
            self.grow()?;
        }
    }

    /// What follows `target[`.
    fn brackets(&mut self, target: Term) -> Parse<'a> {
        if self.eat("]") {
            return Ok(Term::Iterate {
                target: target.into(),
                is_optional: self.eat("?"),
            });
        }
        let mut key = self.bound(":")?;
        if self.eat(":") {
            let end = self.bound("]")?;
            key = Term::Object(vec![(Term::text("start"), key), (Term::text("end"), end)]);
        }
        self.expect("]")?;
        Ok(target.index(key, self.eat("?")))
    }

    /// One bound of a slice, which is null if `after` comes at once.
    fn bound(&mut self, after: &str) -> Parse<'a> {
        if self.peek() == after {
            return Ok(Term::Literal(Value::Null));
        }
        self.expression(false)
    }

    fn primary(&mut self) -> Parse<'a> {
        let before = self.rest;
        let token = self.take();
        Ok(match token {
            "." if self.peek() != "\"" => Term::Identity,
            // The rest is read as what follows a term.
            _ if token == "." || is_signed(token, '.') => {
                self.rest = before;
                Term::Identity
            }
            ".." => Term::call("recurse"),
            "null" => Term::Literal(Value::Null),
            "true" | "false" => Term::Literal((token == "true").into()),
            "(" => self.enclosed(")")?,
            "[" if self.eat("]") => Term::Array(Term::EMPTY.into()),
            "[" => Term::Array(self.enclosed("]")?.into()),
            "{" => self.nested(Self::object)?,
            "\"" => self.string_parts("@text")?,
            "if" => self.conditional()?,
            "reduce" | "foreach" => self.nested(|parser| parser.fold(token == "foreach"))?,
            "break" => self.break_to_label()?,
            "import" | "include" => return refuse(token, "import and include are not available"),
            _ if is_signed(token, '$') => Term::Variable(self.mention(token, 0)),
            _ if is_signed(token, '@') => {
                let format = self.mention(token, 0);
                match self.eat("\"") {
                    true => self.string_parts(&format)?,
                    false => Term::call(&format),
                }
            }
            _ if is_number(token) => {
                Term::Literal(Number::parse(token).map(Value::from).unwrap_or_default())
            }
            _ if is_word(token) && !KEYWORDS.contains(&token) => {
                let arguments = self.arguments(|parser| parser.expression(false))?;
                Term::Call(self.mention(token, arguments.len()), arguments)
            }
            _ => {
                self.rest = before;
                return self.expected("a value");
            }
        })
    }

    fn string(&mut self) -> Parse<'a> {
        let token = self.peek();
        let format = match is_signed(token, '@') {
            true => self.mention(token, 0),
            false => "@text".to_owned(),
        };
        self.eat(&format);
        if !self.eat("\"") {
            return self.expected("a key");
        }
        self.string_parts(&format)
    }

    /// Reads on from after the opening quote. `format` applies to what is interpolated.
    fn string_parts(&mut self, format: &str) -> Parse<'a> {
        let mut parts = Vec::new();
        let mut text = String::new();
        loop {
            let end = self.rest.find(['"', '\\']).unwrap_or(self.rest.len());
            text.push_str(&self.rest[..end]);
            self.rest = &self.rest[end..];
            let at = self.rest;
            if let Some(rest) = at.strip_prefix("\\(") {
                self.rest = rest;
                parts.push(Term::text(&std::mem::take(&mut text)));
                parts.push(Term::Pipe(vec![self.enclosed(")")?, Term::call(format)]));
            } else if let Some(rest) = at.strip_prefix('\\') {
                self.rest = rest;
                let Some(character) = json::unescape(&mut self.rest) else {
                    return refuse(at, "this escape is not valid; a plain backslash is \\\\");
                };
                text.push(character);
            } else if self.eat("\"") {
                break;
            } else {
                return self.expected("closing quote");
            }
        }
        if parts.is_empty() {
            return Ok(Term::text(&text));
        }
        parts.push(Term::text(&text));
        Ok(Term::Interpolation(parts))
    }

    /// A key in an object or in a pattern.
    pub fn key(&mut self) -> Parse<'a> {
        if is_word(self.peek()) {
            Ok(Term::text(self.take()))
        } else if self.eat("(") {
            self.enclosed(")")
        } else {
            self.string()
        }
    }

    fn object(&mut self) -> Parse<'a> {
        let mut entries = Vec::new();
        while !matches!(self.peek(), "}" | "") {
            entries.push(self.entry()?);
            if !self.eat(",") {
                break;
            }
        }
        self.expect("}")?;
        Ok(Term::Object(entries))
    }

    fn entry(&mut self) -> Parse<'a, (Term, Term)> {
        let token = self.peek();
        let key = match is_signed(token, '$') {
            true => self.primary()?,
            false => self.key()?,
        };
        if self.eat(":") {
            return Ok((key, self.expression(true)?));
        }
        match key {
            Term::Variable(_) if token != "(" => Ok((Term::text(&token[1..]), key)),
            Term::Literal(key) if token != "(" => {
                let value = Term::Identity.index(Term::Literal(key.clone()), false);
                Ok((Term::Literal(key), value))
            }
            _ => self.expected(":"),
        }
    }

    fn conditional(&mut self) -> Parse<'a> {
        let mut branches = Vec::new();
        while branches.is_empty() || self.eat("elif") {
            branches.push((self.enclosed("then")?, self.expression(false)?));
        }
        let otherwise = match self.eat("else") {
            true => self.expression(false)?,
            false => Term::Identity,
        };
        self.expect("end")?;
        Ok(Term::If(branches, otherwise.into()))
    }

    fn fold(&mut self, is_foreach: bool) -> Parse<'a> {
        let source = self.term()?;
        self.expect("as")?;
        let (pattern, variables) = self.pattern()?;
        self.expect("(")?;
        let start = self.enclosed(";")?;
        self.scope.extend(variables);
        let update = self.expression(false)?;
        let extract = match is_foreach {
            true if self.eat(";") => Some(self.expression(false)?),
            true => Some(Term::Identity),
            false => None,
        };
        self.expect(")")?;
        Ok(Term::Fold(Box::new(Fold {
            source,
            pattern,
            start,
            update,
            extract,
        })))
    }
}
