//! Deciding a condition when parts of its input are not known.
//!
//! Each operand that may read such a part is made to fail. Since `and`, `or` and `if` run only the
//! operands that they need, the condition then either fails or gives what it gave on the real input.

use crate::syntax::{Binary, Term};

/// These give another result at another time or place.
const UNREPEATABLE: [&str; 3] = ["now", "localtime", "strflocaltime"];

/// The parts of the input that are not known, each as the keys that lead to it. No variable is known.
pub(crate) struct Unknowns<'a>(pub &'a [Vec<String>]);

impl Unknowns<'_> {
    /// A condition that holds only if `term` does, is false or null only if `term` does not hold,
    /// and otherwise fails.
    pub fn guard(&self, term: Term) -> Term {
        match term {
            // The whole is false if either side is, so a side that can be known goes first.
            Term::Binary(left, Binary::And, right) => {
                let (first, second) = match self.is_known(&right, true) {
                    true if !self.is_known(&left, true) => (right, left),
                    _ => (left, right),
                };
                let [first, second] = [first, second].map(|side| Box::new(self.guard(*side)));
                Term::Binary(first, Binary::And, second)
            }
            mut term => {
                self.fail_if_unknown(&mut term);
                term
            }
        }
    }

    fn fail_if_unknown(&self, term: &mut Term) {
        if self.is_known(term, true) {
            return;
        }
        match term {
            Term::Binary(left, Binary::And | Binary::Or, right) => {
                self.fail_if_unknown(left);
                self.fail_if_unknown(right);
            }
            Term::If(branches, otherwise) => {
                for (condition, branch) in branches {
                    self.fail_if_unknown(condition);
                    self.fail_if_unknown(branch);
                }
                self.fail_if_unknown(otherwise);
            }
            Term::Pipe(stages) if stages.iter().skip(1).all(|it| self.is_known(it, false)) => {
                stages
                    .iter_mut()
                    .take(1)
                    .for_each(|first| self.fail_if_unknown(first));
            }
            _ => *term = Term::Call("error".to_owned(), Vec::new()),
        }
    }

    /// Whether a term is sure to read nothing unknown. `on_input` says that it runs on the whole
    /// input, and not on something known that was taken from it.
    fn is_known(&self, term: &Term, on_input: bool) -> bool {
        if on_input && let Some(path) = path_of(term) {
            let overlaps = |unknown: &Vec<String>| unknown.iter().zip(&path).all(|(a, b)| a == b);
            return !self.0.iter().any(overlaps);
        }
        let known = |term: &Term| self.is_known(term, on_input);
        let both_known = |(one, other): &(Term, Term)| known(one) && known(other);
        match term {
            Term::Identity | Term::Literal(_) => true,
            Term::Interpolation(parts) | Term::Comma(parts) => parts.iter().all(known),
            Term::Array(inner) | Term::Negate(inner) | Term::Iterate { target: inner, .. } => {
                known(inner)
            }
            Term::Object(entries) => entries.iter().all(both_known),
            Term::Index { target, key, .. } => known(target) && known(key),
            Term::Pipe(stages) => {
                let mut stages = stages.iter();
                stages.next().is_none_or(known) && stages.all(|it| self.is_known(it, false))
            }
            // An assignment gives all of its input.
            Term::Binary(left, Binary::Assign | Binary::Update | Binary::UpdateWith(_), right) => {
                known(&Term::Identity) && known(left) && known(right)
            }
            Term::Binary(left, _, right) => known(left) && known(right),
            Term::If(branches, otherwise) => branches.iter().all(both_known) && known(otherwise),
            Term::Try(body, handler) => known(body) && self.is_known(handler, false),
            Term::Call(name, arguments) => {
                !UNREPEATABLE.contains(&name.as_str())
                    && known(&Term::Identity)
                    && arguments.iter().all(known)
            }
            Term::Variable(_)
            | Term::Bind(..)
            | Term::Fold(_)
            | Term::Define(..)
            | Term::Label(..)
            | Term::Break(_) => false,
        }
    }
}

/// The keys of a term such as `.fields.Name`.
fn path_of(term: &Term) -> Option<Vec<&str>> {
    match term {
        Term::Identity => Some(Vec::new()),
        Term::Index { target, key, .. } => {
            let Term::Literal(key) = &**key else {
                return None;
            };
            let mut path = path_of(target)?;
            path.push(key.as_str()?);
            Some(path)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use crate::compile::Script;
    use crate::evaluate::evaluate;

    fn decide(jq: &str) -> Option<bool> {
        let script = Script {
            text: jq.to_owned(),
            variables: vec!["$a".into()],
            unknown: Some(vec![vec!["fields".into(), "Secret".into()]]),
        };
        let input = br#"{"type": "UPDATE", "fields": {"Name": "Acme"}} null"#;
        let result = evaluate(&script.filter().unwrap(), input).ok()?;
        Some(result != b"false" && result != b"null")
    }

    #[test]
    fn a_condition_is_decided_only_by_what_is_known() {
        for (jq, expected) in [
            (r#".type != "DELETE" or $a.id"#, Some(true)),
            (r#".type == "DELETE" or $a.id"#, None),
            (r#".fields.Secret and .type == "CREATE""#, Some(false)),
            (r#".fields.Secret and .type == "UPDATE""#, None),
            (
                r#"(.type == "CREATE" and .fields.Secret) | not"#,
                Some(true),
            ),
            (
                r#"if .type == "UPDATE" then .fields.Name | test("^A") else now end"#,
                Some(true),
            ),
            (r#".type | IN("CREATE", "DELETE")"#, Some(false)),
            (".fields.Secret == null", None),
            (".fields | length == 1", None),
            (".fields.Secret // true", None),
            ("try .fields.Secret.a catch true", None),
            ("select(.fields.Secret) or true", None),
            ("(select(.fields.Secret) and false) | not", None),
            (". as $event | $event.fields.Secret", None),
            ("(.type = 1).fields.Secret", None),
            (r#".fields["Sec" + "ret"]"#, None),
            (".type | now > 0", None),
        ] {
            assert_eq!(decide(jq), expected, "{jq}");
        }
    }
}
