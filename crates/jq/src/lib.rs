//! Users' jq expressions. They run in child processes, because nothing less can stop one that loops
//! for ever, overflows the stack or eats all memory.
//!
//! The interpreter is our own, because users try their expressions in jq: each must give jq's
//! result or an error, and never another value. The tests compare it with the real jq.

mod builtins;
mod child;
mod compile;
mod evaluate;
mod fields;
mod interpreter;
mod pool;
mod program;
mod queue;
mod stop;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod unknowns;
mod value;

pub use child::serve_if_child;
pub use fields::{event_fields_named, fields_named, fields_named_after, lookups_named};
pub use program::Program;
pub use template::{Escape, Template};

/// Processor time, not time on the clock, so that a loaded machine fails no good event.
const CPU_SECONDS: u64 = 2;
const MEMORY_MIB: u64 = 256;
const OUTPUT_MIB: usize = 8;
const NESTING: usize = 100;
const STACK_MIB: u64 = 64;
const CHILDREN: usize = 5;
/// The most memory that all of one program's children can take.
pub const MOST_MEMORY_MIB: u64 = CHILDREN as u64 * (MEMORY_MIB + STACK_MIB);

/// Runs `work` with the stack that parsing or running a deeply nested expression takes.
fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> std::io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size((STACK_MIB << 20) as usize);
        let outcome = thread.spawn_scoped(scope, work)?.join();
        Ok(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
