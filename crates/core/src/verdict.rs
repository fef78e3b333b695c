/// What a route's filters make of an event, as far as can be told without Salesforce or the route's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Wanted,
    /// With the reason.
    Dropped(&'static str),
    /// With what stands in the way of telling.
    Unknown(&'static str),
}
