//! Which of an envelope's fields an expression reads by name, worked out without running it.
//!
//! The expression is followed as jq would run it, but over a [`Shape`] in place of a value. So
//! `.fields | {Name}` and `.fields as $f | $f.Name` name a field just as `.fields.Name` does.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::on_large_stack;
use crate::syntax::{self, Binary, Function, Pattern, Term};

/// These keep the work small for an expression that doubles it at every step.
const DEEPEST_SHAPE: usize = 4;
const MOST_STEPS: u32 = 200_000;
const DEEPEST_CALL: u32 = 4000;

/// Functions that run their argument on each item of their input.
#[rustfmt::skip]
const OVER_ITEMS: [&str; 12] = [
    "all", "any", "group_by", "INDEX", "map", "map_values", "max_by", "min_by", "paths", "sort_by",
    "unique_by", "walk",
];
/// Functions whose result has its input's keys, or some of them.
#[rustfmt::skip]
const KEEPING_KEYS: [&str; 9] = [
    "del", "delpaths", "map_values", "objects", "pick", "recurse", "select", "values", "walk",
];

/// The names that `jq` looks up in the `fields` of the envelope that is its input.
///
/// A name that is computed from the event is not found. Nor is a field that is only deleted,
/// overwritten, tested with `has`, or passed on with all the others.
pub fn fields_named(jq: &str) -> BTreeSet<String> {
    let names = on_large_stack(|| {
        let mut reader = Reader::default();
        if let Ok(parsed) = syntax::parse(jq) {
            let envelope = Shape::of(Known::Fields).under(Step::Key("fields"));
            reader.follow(&parsed.term, &envelope, &Scope::default());
        }
        reader.names
    });
    names.unwrap_or_default()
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
    Function(&'a Function),
    /// A function's argument, with the scope of the call.
    Argument(&'a str, &'a Term, Scope<'a>),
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
    depth: u32,
}

impl Reader {
    /// Notes the fields that a term reads, and gives the shape of its result.
    fn follow<'a>(&mut self, term: &'a Term, input: &Shape<'a>, scope: &Scope<'a>) -> Shape<'a> {
        self.steps += 1;
        if self.steps > MOST_STEPS || self.depth == DEEPEST_CALL {
            return Shape::default();
        }
        self.depth += 1;
        let shape = self.term(term, input, scope);
        self.depth -= 1;
        shape
    }

    fn term<'a>(&mut self, term: &'a Term, input: &Shape<'a>, scope: &Scope<'a>) -> Shape<'a> {
        match term {
            Term::Identity => input.clone(),
            Term::Literal(value) => match value.as_str() {
                Some(text) => Shape::of(Known::Text(text)),
                None => Shape::default(),
            },
            Term::Break(_) => Shape::default(),
            Term::Variable(name) => scope.variable(name),
            Term::Interpolation(parts) => {
                self.follow_all(parts, input, scope);
                Shape::default()
            }
            Term::Array(items) => self.follow(items, input, scope).under(Step::Item),
            Term::Object(entries) => self.object(entries, input, scope),
            Term::Negate(inner) | Term::Label(_, inner) => self.follow(inner, input, scope),
            Term::Index { target, key, .. } => {
                let target = self.follow(target, input, scope);
                let keys = self.follow(key, input, scope);
                match **key {
                    // A slice.
                    Term::Object(_) => target.at(Some(Step::Item)).under(Step::Item),
                    _ => self.index(&target, &keys),
                }
            }
            Term::Iterate { target, .. } => self.follow(target, input, scope).at(None),
            Term::Pipe(stages) => {
                let next = |shape, stage| self.follow(stage, &shape, scope);
                stages.iter().fold(input.clone(), next)
            }
            Term::Comma(terms) => self.follow_all(terms, input, scope),
            Term::Binary(left, operator, right) => {
                self.operation(left, *operator, right, input, scope)
            }
            Term::Try(body, handler) => {
                let result = self.follow(body, input, scope);
                result.or(self.follow(handler, &Shape::default(), scope))
            }
            Term::If(branches, otherwise) => {
                self.follow_all(branches.iter().map(|(test, _)| test), input, scope);
                let result = self.follow_all(branches.iter().map(|(_, then)| then), input, scope);
                result.or(self.follow(otherwise, input, scope))
            }
            Term::Bind(source, pattern, body) => {
                let value = self.follow(source, input, scope);
                let scope = self.bind(pattern, value, scope);
                self.follow(body, input, &scope)
            }
            Term::Fold(fold) => {
                let item = self.follow(&fold.source, input, scope);
                let scope = self.bind(&fold.pattern, item, scope);
                let stages = [&fold.start, &fold.update].into_iter().chain(&fold.extract);
                stages.fold(input.clone(), |state, stage| {
                    self.follow(stage, &state, &scope)
                })
            }
            Term::Define(functions, body) => {
                let define = |scope: Scope<'a>, function| scope.with(Binding::Function(function));
                self.follow(body, input, &functions.iter().fold(scope.clone(), define))
            }
            Term::Call(name, arguments) => self.call(name, arguments, input, scope),
        }
    }

    fn follow_all<'a>(
        &mut self,
        terms: impl IntoIterator<Item = &'a Term>,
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

    fn object<'a>(
        &mut self,
        entries: &'a [(Term, Term)],
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        let mut object = Shape::default();
        for (key, value) in entries {
            let keys = self.follow(key, input, scope);
            let value = self.follow(value, input, scope);
            for key in keys.texts() {
                object = object.or(value.clone().under(Step::Key(key)));
            }
        }
        object
    }

    fn operation<'a>(
        &mut self,
        left: &'a Term,
        operator: Binary,
        right: &'a Term,
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        if matches!(operator, Binary::Assign) {
            let value = self.follow(right, input, scope);
            return input.clone().or(placed_at(left, value));
        }
        let first = self.follow(left, input, scope);
        match operator {
            Binary::Alternative => first.or(self.follow(right, input, scope)),
            Binary::Or | Binary::And | Binary::Compare(_) => {
                self.follow(right, input, scope);
                Shape::default()
            }
            Binary::Calculate(_) => {
                // Objects and arrays are merged, but two texts make a new one.
                let mut both = first.or(self.follow(right, input, scope));
                both.0
                    .retain(|(path, known)| !path.is_empty() || *known == Known::Fields);
                both
            }
            Binary::Update => {
                let value = self.follow(right, &first, scope);
                input.clone().or(placed_at(left, value))
            }
            Binary::Assign | Binary::UpdateWith(_) => {
                let value = self.follow(right, input, scope);
                input.clone().or(placed_at(left, value))
            }
        }
    }

    fn bind<'a>(&mut self, pattern: &'a Pattern, value: Shape<'a>, scope: &Scope<'a>) -> Scope<'a> {
        match pattern {
            Pattern::Variable(name) => scope.with(Binding::Variable(name, value)),
            Pattern::Parts(parts) => parts.iter().fold(scope.clone(), |scope, (key, part)| {
                let keys = self.follow(key, &value, &scope);
                let value = self.index(&value, &keys);
                self.bind(part, value, &scope)
            }),
        }
    }

    fn call<'a>(
        &mut self,
        name: &str,
        arguments: &'a [Term],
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
                    if function.name == name && function.parameters.len() == arguments.len() =>
                {
                    let mut inner = outer.clone();
                    for (parameter, argument) in function.parameters.iter().zip(arguments) {
                        inner = inner.with(Binding::Argument(parameter, argument, scope.clone()));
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
        arguments: &'a [Term],
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        let result = match (name, arguments) {
            ("del" | "path", _) => Shape::default(),
            ("with_entries", [change]) => {
                self.follow(change, &Shape::default(), scope);
                match change {
                    Term::Call(name, _) if name == "select" => input.clone(),
                    _ => Shape::default(),
                }
            }
            ("getpath", [Term::Array(keys)]) => self.get_path(input, keys, input, scope),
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
        keys: &'a Term,
        input: &Shape<'a>,
        scope: &Scope<'a>,
    ) -> Shape<'a> {
        if let Term::Comma(keys) = keys {
            let next = |shape, key| self.get_path(&shape, key, input, scope);
            return keys.iter().fold(start.clone(), next);
        }
        let keys = self.follow(keys, input, scope);
        self.index(start, &keys)
    }
}

/// The shape of an object that has `value` at a path, if that is as plain as `.a.b`.
fn placed_at<'a>(path: &'a Term, value: Shape<'a>) -> Shape<'a> {
    match path {
        Term::Identity => value,
        Term::Index { target, key, .. }
            if let Term::Literal(key) = &**key
                && let Some(key) = key.as_str() =>
        {
            placed_at(target, value.under(Step::Key(key)))
        }
        _ => Shape::default(),
    }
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
