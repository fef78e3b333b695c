//! Cases grouped by their cause.

use std::cmp::Reverse;
use std::collections::HashMap;

use handoff_core::hospital::Case;
use jiff::Timestamp;

use super::find::Listed;

/// Cases with the same route, state, stage and error.
#[derive(Debug)]
pub struct Group<'a> {
    pub example: &'a Case,
    pub cases: usize,
    pub parked_behind: u64,
    /// When the first of them failed.
    pub oldest: Timestamp,
    /// The commonest first.
    pub responses: Vec<ResponseKind<'a>>,
}

/// Cases whose target's responses differ only in words with digits, as ids, amounts and times do.
#[derive(Debug)]
pub struct ResponseKind<'a> {
    pub example: &'a Case,
    pub cases: usize,
}

/// The largest group first.
pub fn group(cases: &[Listed]) -> Vec<Group<'_>> {
    let mut by_cause: HashMap<_, Vec<&Listed>> = HashMap::new();
    for listed in cases {
        let case = &listed.case;
        let cause = (&case.route, case.state, case.stage, &case.error);
        by_cause.entry(cause).or_default().push(listed);
    }
    let mut groups = Vec::from_iter(by_cause.values().filter_map(|alike| Group::of(alike)));
    groups.sort_by_key(|group| (Reverse(group.cases), group.example.id));
    groups
}

impl<'a> Group<'a> {
    fn of(alike: &[&'a Listed]) -> Option<Self> {
        Some(Self {
            example: &alike.first()?.case,
            cases: alike.len(),
            parked_behind: alike.iter().map(|listed| listed.parked_behind).sum(),
            oldest: alike.iter().map(|listed| listed.case.first_failure).min()?,
            responses: response_kinds(alike),
        })
    }
}

fn response_kinds<'a>(cases: &[&'a Listed]) -> Vec<ResponseKind<'a>> {
    let mut kinds = HashMap::new();
    for Listed { case, .. } in cases {
        let words = case.response.as_deref().map(words_without_digits);
        let first = ResponseKind {
            example: case,
            cases: 0,
        };
        kinds
            .entry(words.unwrap_or_default())
            .or_insert(first)
            .cases += 1;
    }
    let mut kinds = Vec::from_iter(kinds.into_values());
    kinds.sort_by_key(|kind| (Reverse(kind.cases), kind.example.id));
    kinds
}

fn words_without_digits(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '-')
        .filter(|word| !word.contains(char::is_numeric))
        .collect()
}
