//! What is worth trying for a case.

use handoff_core::hospital::{Action, Case, State};

/// A command that may close a case.
#[derive(Debug)]
pub struct Remedy {
    pub action: Action,
    /// When or why to choose it, such as `if the target is mended`.
    pub when: &'static str,
}

/// The likeliest first. Empty if the case needs nobody.
pub fn remedies(case: &Case) -> Vec<Remedy> {
    let remedy = |action, when| Remedy { action, when };
    let retry = remedy(Action::Retry, "if the target is mended");
    let collapse = remedy(Action::Collapse, "if the record is mended in Salesforce");
    let repair = remedy(Action::Repair, "to edit the event");
    match case.state {
        State::Resolved | State::Discarded | State::Pending => Vec::new(),
        State::RetryableError => vec![remedy(
            Action::Retry,
            "to try now; it is also retried by itself",
        )],
        State::Skipped => vec![remedy(
            Action::Retry,
            "to send it after all; it holds nothing up",
        )],
        _ if case.needs_review => vec![
            remedy(
                Action::Discard,
                "if the target has acted on it, as it may have",
            ),
            remedy(Action::Retry, "if not"),
        ],
        _ if case.is_refetchable() => vec![retry, collapse, repair],
        _ => vec![retry, repair],
    }
}
