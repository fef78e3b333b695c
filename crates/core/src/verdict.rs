//! Whether a route's filters let an event through.

/// Whether a route would deliver an event, judged without reading Salesforce or the route's
/// remembered values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Wanted,
    /// The route drops it, for this reason.
    Dropped(&'static str),
    /// It cannot be judged, for this reason.
    Unknown(&'static str),
}
