//! Users' jq expressions. They run in child processes, because nothing less can stop one that loops
//! for ever, overflows the stack or eats all memory.

mod child;
mod compile;
mod evaluate;
mod fields;
mod pool;
mod program;
mod slices;
mod template;
#[cfg(test)]
mod tests;

pub use child::serve_if_child;
pub use fields::{event_fields_named, fields_named, fields_named_after, lookups_named};
pub use program::Program;
pub use template::{Escape, Template};

/// Processor time, not time on the clock, so that a loaded machine fails no good event.
const CPU_SECONDS: u64 = 2;
const MEMORY_MIB: u64 = 256;
const OUTPUT_MIB: usize = 8;
const NESTING: usize = 100;
