//! Which of an envelope's fields an expression reads by name, worked out without running it.
//!
//! The expression is followed as jq would run it, but over a [`Shape`] in place of a value. So
//! `.fields | {Name}` and `.fields as $f | $f.Name` name a field just as `.fields.Name` does.

use std::collections::BTreeSet;
use std::rc::Rc;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern};
use jaq_core::load::{self, parse};
use jaq_core::path::{Part, Path};

type Term<'a> = parse::Term<&'a str>;

/// These two keep the work small for an expression that doubles it at every step.
const DEEPEST_SHAPE: usize = 4;
const MOST_STEPS: u32 = 200_000;

/// Functions that run their argument on each item of their input.
#[rustfmt::skip]
const OVER_ITEMS: [&str; 12] = [
    "all", "any", "group_by", "INDEX", "map", "map_values", "max_by", "min_by", "paths", "sort_by",
    "unique_by", "walk",
];
/// Functions whose result has its input's keys, or some of them.
#[rustfmt::skip]
const KEEPING_KEYS: [&str; 8] = [
    "del", "delpaths", "map_values", "objects", "pick", "select", "values", "walk",
];

/// The names that `jq` looks up in the `fields` of the envelope that is its input.
///
/// A name that is computed from the event is not found. Nor is a field that is only deleted,
/// overwritten, tested with `has`, or passed on with all the others.
pub fn fields_named(jq: &str) -> BTreeSet<String> {
    let mut reader = Reader::default();
    if let Some(term) = load::parse(jq, |parser| parser.term()) {
        let envelope = Shape::of(Known::Fields).under(Step::Key("fields"));
        reader.follow(&term, &envelope, &Scope::default());
    }
    reader.names
}

/// As [`fields_named`], for an expression whose input is what `transform` makes of the envelope.
pub fn fields_named_after(transform: &str, jq: &str) -> BTreeSet<String> {
    fields_named(&format!("({transform}\n) | ({jq}\n)"))
}

/// As [`fields_named`], for an expression that has the envelope as `$event`.
pub fn event_fields_named(jq: &str) -> BTreeSet<String> {
    fields_named(&format!(". as $event | null | ({jq}\n)"))
}

/// The names that `jq` looks up in `$lookups`.
pub fn lookups_named(jq: &str) -> BTreeSet<String> {
    fields_named(&format!(".fields as $lookups | null | ({jq}\n)"))
}

/// What is known of a value: some of its parts, each with the path that leads to it.
#[derive(Clone, Default)]
struct Shape<'a>(BTreeSet<(Vec<Step<'a>>, Known<'a>)>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step<'a> {
    Key(&'a str),
    Item,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Known<'a> {
    /// An object that holds the envelope's fields.
    Fields,
    Text(&'a str),
    /// The expression has put something here.
    Present,
}

impl<'a> Shape<'a> {
    fn of(known: Known<'a>) -> Self {
        Self([(Vec::new(), known)].into())
    }

    fn or(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// The shape of an object or an array that holds this one.
    fn under(self, step: Step<'a>) -> Self {
        let parts = self.or(Self::of(Known::Present)).0.into_iter();
        let shallow = parts.filter(|(path, _)| path.len() < DEEPEST_SHAPE);
        let nest = |(path, known): (Vec<_>, _)| ([vec![step], path].concat(), known);
        Self(shallow.map(nest).collect())
    }

    /// The shape of what one step leads to or, without a step, of any item.
    fn at(&self, step: Option<Step<'a>>) -> Self {
        let parts = self.0.iter().filter_map(|(path, known)| {
            let (first, rest) = path.split_first()?;
            step.is_none_or(|step| step == *first)
                .then(|| (rest.to_vec(), *known))
        });
        Self(parts.collect())
    }

    fn has_fields(&self) -> bool {
        self.0.contains(&(Vec::new(), Known::Fields))
    }

    fn texts(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter_map(|(path, known)| match known {
            Known::Text(text) if path.is_empty() => Some(*text),
            _ => None,
        })
    }
}

/// The variables and functions that a term can see, the innermost first.
#[derive(Clone, Default)]
struct Scope<'a>(Option<Rc<(Binding<'a>, Scope<'a>)>>);

enum Binding<'a> {
    Variable(&'a str, Shape<'a>),
    /// A function does not see itself, so a recursive call is not followed.
    Function(&'a Def<&'a str, Term<'a>>),
    /// A function's argument, with the scope of the call.
    Argument(&'a str, &'a Term<'a>, Scope<'a>),
}

impl<'a> Scope<'a> {
    fn with(&self, binding: Binding<'a>) -> Self {
        Self(Some(Rc::new((binding, self.clone()))))
    }

    /// Each binding, with the scope that it was made in.
    fn bindings(&self) -> impl Iterator<Item = &(Binding<'a>, Self)> {
        std::iter::successors(self.0.as_deref(), |(_, outer)| outer.0.as_deref())
    }

    fn variable(&self, wanted: &str) -> Shape<'a> {
        let shape = self.bindings().find_map(|(binding, _)| match binding {
            Binding::Variable(name, shape) if *name == wanted => Some(shape.clone()),
            _ => None,
        });
        shape.unwrap_or_default()
    }
}

#[derive(Default)]
struct Reader {
    names: BTreeSet<String>,
    steps: u32,
}

impl Reader {
    /// Notes the fields that a term reads, and gives the shape of its result.
    fn follow<'a>(
        &mut self,
        term: &'a Term<'a>,
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        self.steps += 1;
        if self.steps > MOST_STEPS {
            return Shape::default();
        }
        match term {
            Term::Id | Term::Recurse => input.clone(),
            Term::Num(_) | Term::Break(_) | Term::Arr(None) => Shape::default(),
            Term::Var(name) => scope.variable(name),
            Term::Str(_, parts) => self.string(parts, input, scope),
            Term::Arr(Some(items)) => self.follow(items, input, scope).under(Step::Item),
            Term::Obj(entries) => self.object(entries, input, scope),
            Term::Neg(inner) | Term::Label(_, inner) => self.follow(inner, input, scope),
            Term::BinOp(left, operator, right) => {
                self.operation(left, operator, right, input, scope)
            }
            Term::Path(start, path) => {
                let start = self.follow(start, input, scope);
                self.path(start, path, input, scope)
            }
            Term::TryCatch(body, handler) => {
                let result = self.follow(body, input, scope);
                result.or(self.follow_all(handler.as_deref(), &Shape::default(), scope))
            }
            Term::IfThenElse(branches, otherwise) => {
                self.follow_all(branches.iter().map(|(test, _)| test), input, scope);
                let result = self.follow_all(branches.iter().map(|(_, then)| then), input, scope);
                result.or(match otherwise {
                    Some(otherwise) => self.follow(otherwise, input, scope),
                    None => input.clone(),
                })
            }
            Term::Fold(_, items, pattern, stages) => {
                let item = self.follow(items, input, scope);
                let scope = self.bind(pattern, item, input, scope);
                let next = |state, stage| self.follow(stage, &state, &scope);
                stages.iter().fold(input.clone(), next)
            }
            Term::Def(functions, body) => {
                let define = |scope: Scope<'a>, function| scope.with(Binding::Function(function));
                self.follow(body, input, &functions.iter().fold(scope.clone(), define))
            }
            Term::Call(name, arguments) => self.call(name, arguments, input, scope),
        }
    }

    fn follow_all<'a>(
        &mut self,
        terms: impl IntoIterator<Item = &'a Term<'a>>,
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        let results = terms
            .into_iter()
            .map(|term| self.follow(term, input, scope));
        results.fold(Shape::default(), Shape::or)
    }

    fn index<'a>(&mut self, indexed: &Shape<'a>, keys: &Shape<'a>) -> Shape<'a> {
        let mut result = indexed.at(Some(Step::Item));
        for key in keys.texts() {
            let found = indexed.at(Some(Step::Key(key)));
            if found.0.is_empty() && indexed.has_fields() {
                self.names.insert(key.to_owned());
            }
            result = result.or(found);
        }
        result
    }

    fn path<'a>(
        &mut self,
        start: Shape<'a>,
        path: &'a Path<Term<'a>>,
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        path.0.iter().fold(start, |shape, (part, _)| match part {
            Part::Index(key) => {
                let keys = self.follow(key, input, scope);
                self.index(&shape, &keys)
            }
            Part::Range(None, None) => shape.at(None),
            Part::Range(from, to) => {
                self.follow_all(from.iter().chain(to), input, scope);
                shape.at(Some(Step::Item)).under(Step::Item)
            }
        })
    }

    fn string<'a>(
        &mut self,
        parts: &'a [StrPart<&'a str, Term<'a>>],
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        if let [StrPart::Str(text)] = parts {
            return Shape::of(Known::Text(text));
        }
        for part in parts {
            if let StrPart::Term(term) = part {
                self.follow(term, input, scope);
            }
        }
        Shape::default()
    }

    fn object<'a>(
        &mut self,
        entries: &'a [(Term<'a>, Option<Term<'a>>)],
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        let mut object = Shape::default();
        for (key, value) in entries {
            let mut keys = self.follow(key, input, scope);
            let value = match (key, value) {
                (_, Some(value)) => self.follow(value, input, scope),
                (Term::Var(name), None) => {
                    std::mem::replace(&mut keys, Shape::of(Known::Text(&name[1..])))
                }
                (_, None) => self.index(input, &keys),
            };
            for key in keys.texts() {
                object = object.or(value.clone().under(Step::Key(key)));
            }
        }
        object
    }

    fn operation<'a>(
        &mut self,
        left: &'a Term<'a>,
        operator: &'a BinaryOp<&'a str>,
        right: &'a Term<'a>,
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        if matches!(operator, BinaryOp::Assign) {
            let value = self.follow(right, input, scope);
            return input.clone().or(placed_at(left, value));
        }
        let first = self.follow(left, input, scope);
        match operator {
            BinaryOp::Pipe(None) => self.follow(right, &first, scope),
            BinaryOp::Pipe(Some(pattern)) => {
                let scope = self.bind(pattern, first, input, scope);
                self.follow(right, input, &scope)
            }
            BinaryOp::Comma | BinaryOp::Alt => first.or(self.follow(right, input, scope)),
            BinaryOp::Math(_) => {
                // Objects and arrays are merged, but two texts make a new one.
                let mut both = first.or(self.follow(right, input, scope));
                both.0
                    .retain(|(path, known)| !path.is_empty() || *known == Known::Fields);
                both
            }
            BinaryOp::Update => {
                let value = self.follow(right, &first, scope);
                input.clone().or(placed_at(left, value))
            }
            BinaryOp::Assign | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt => {
                let value = self.follow(right, input, scope);
                input.clone().or(placed_at(left, value))
            }
            BinaryOp::Or | BinaryOp::And | BinaryOp::Cmp(_) => {
                self.follow(right, input, scope);
                Shape::default()
            }
        }
    }

    fn bind<'a>(
        &mut self,
        pattern: &'a Pattern<&'a str>,
        value: Shape<'a>,
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Scope<'a> {
        match pattern {
            Pattern::Var(name) => scope.with(Binding::Variable(name, value)),
            Pattern::Arr(items) => items.iter().fold(scope.clone(), |scope, item| {
                self.bind(item, value.at(Some(Step::Item)), input, &scope)
            }),
            Pattern::Obj(entries) => entries.iter().fold(scope.clone(), |scope, (key, entry)| {
                let keys = self.follow(key, input, &scope);
                let value = self.index(&value, &keys);
                self.bind(entry, value, input, &scope)
            }),
        }
    }

    fn call<'a>(
        &mut self,
        name: &str,
        arguments: &'a [Term<'a>],
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        for (binding, outer) in scope.bindings() {
            match binding {
                Binding::Argument(known, term, caller)
                    if *known == name && arguments.is_empty() =>
                {
                    return self.follow(term, input, caller);
                }
                Binding::Function(function)
                    if function.name == name && function.args.len() == arguments.len() =>
                {
                    let mut inner = outer.clone();
                    for (parameter, argument) in function.args.iter().zip(arguments) {
                        if parameter.starts_with('$') {
                            let value = self.follow(argument, input, scope);
                            inner = inner.with(Binding::Variable(parameter, value));
                        }
                        let name = parameter.trim_start_matches('$');
                        inner = inner.with(Binding::Argument(name, argument, scope.clone()));
                    }
                    return self.follow(&function.body, input, &inner);
                }
                _ => {}
            }
        }
        self.builtin(name, arguments, input, scope)
    }

    fn builtin<'a>(
        &mut self,
        name: &str,
        arguments: &'a [Term<'a>],
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        let result = match (name, arguments) {
            ("del" | "path", _) => Shape::default(),
            ("with_entries", [change]) => {
                self.follow(change, &Shape::default(), scope);
                match change {
                    Term::Call("select", _) => input.clone(),
                    _ => Shape::default(),
                }
            }
            ("getpath", [Term::Arr(Some(keys))]) => self.get_path(input, keys, input, scope),
            ("first" | "last" | "limit", [_, ..]) => self.follow_all(arguments, input, scope),
            ("any" | "all" | "INDEX", [items, each]) => {
                let item = self.follow(items, input, scope);
                self.follow(each, &item, scope);
                Shape::default()
            }
            (_, [each]) if OVER_ITEMS.contains(&name) => {
                let item = self.follow(each, &input.at(None), scope);
                match name {
                    "map" => item.under(Step::Item),
                    _ => Shape::default(),
                }
            }
            _ => {
                self.follow_all(arguments, input, scope);
                Shape::default()
            }
        };
        if KEEPING_KEYS.contains(&name) {
            input.clone()
        } else {
            result
        }
    }

    fn get_path<'a>(
        &mut self,
        start: &Shape<'a>,
        keys: &'a Term<'a>,
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        if let Term::BinOp(first, BinaryOp::Comma, rest) = keys {
            let start = self.get_path(start, first, input, scope);
            return self.get_path(&start, rest, input, scope);
        }
        let keys = self.follow(keys, input, scope);
        self.index(start, &keys)
    }
}

/// The shape of an object that has `value` at a path, if that is as plain as `.a.b`.
fn placed_at<'a>(path: &'a Term<'a>, value: Shape<'a>) -> Shape<'a> {
    let Term::Path(_, Path(parts)) = path else {
        return Shape::default();
    };
    parts
        .iter()
        .rev()
        .fold(value, |value, (part, _)| match part {
            Part::Index(Term::Str(None, text)) => match text[..] {
                [StrPart::Str(key)] => value.under(Step::Key(key)),
                _ => Shape::default(),
            },
            _ => Shape::default(),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(names: BTreeSet<String>) -> String {
        Vec::from_iter(names).join(" ")
    }

    #[test]
    fn a_field_is_found_however_it_is_named() {
        for jq in [
            "{a: .fields.A, b: .fields.B.deeper, id: .recordId}",
            r#"[.fields["A"], ."fields"."B"?]"#,
            ".fields | {A, b: .B}",
            ".fields as $f | {a: $f.A, b: ($f | .B)}",
            ". as {fields: {A: $a, $B}} | [$a, $B]",
            r#""\(.fields.A) and \(.fields.B // "none")""#,
            "if .fields.A then 1 else .fields.B[:255] end",
            r#"def field($name): .fields[$name]; [field("A"), field("B")]"#,
            "def trimmed(f): f | ltrimstr(1); .fields | [trimmed(.A), trimmed(trimmed(.B))]",
            r#". as $e | ["A", "B"] | map($e.fields[.])"#,
            r#"reduce ("A", "B") as $k (.fields; .x = .[$k])"#,
            ".fields | with_entries(select(.value != null)) | del(.C) | [.A, .B]",
            "{id: .recordId} + .fields | [.id, .A, .B]",
            "{record: .fields} | .record | pick(.A, .B)",
            r#"[getpath(["fields", "A"]), first(.fields.B)]"#,
            ".fields.A |= ascii_upcase | .fields.C = .fields.B | .fields.C",
            "select(.fields.A > 1) | try .fields.B catch .message",
            "def f: if .fields.A then f else .fields.B end; f # .fields.C",
            "[.fields] | map(.A) + [.[0].B]",
        ] {
            assert_eq!(listed(fields_named(jq)), "A B", "{jq}");
        }
    }

    #[test]
    fn what_only_looks_like_a_field_is_not_one() {
        for jq in [
            ".",
            "{id: .recordId} + .fields",
            r#"".fields.A""#,
            r#".fields | has("A")"#,
            "del(.fields.A)",
            "$lookups.owner.fields.A",
            ".transaction | .fields.A",
            ".fields | to_entries | map(.key)",
            ".fields | with_entries(.key |= ascii_downcase) | .name",
            ".fields | map_values(.inner?)",
            ".changed[] as $name | .fields[$name]",
            r#".fields["Billing" + "City"]"#,
            "not jq (",
        ] {
            assert_eq!(listed(fields_named(jq)), "", "{jq}");
        }
    }

    #[test]
    fn other_inputs_are_followed_back_to_the_envelope() {
        let after = fields_named_after("{id: .recordId} + .fields # all", "[.id, .A]");
        assert_eq!(listed(after), "A");
        let in_event = event_fields_named("[.fields.A, $event.fields.B]");
        assert_eq!(listed(in_event), "B");
        let lookups = lookups_named("$lookups.found.items[0].id // .fields.A");
        assert_eq!(listed(lookups), "found");
    }

    #[test]
    fn an_expression_that_doubles_its_work_forty_times_is_given_up() {
        let functions = (1..40).map(|n| format!("def f{n}: f{0} | f{0};", n - 1));
        let functions: String = functions.collect();
        let jq = format!("def f0: .; {functions} .fields.A, f39");
        assert_eq!(listed(fields_named(&jq)), "A");
    }
}
