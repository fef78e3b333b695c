//! The child process that evaluates expressions. A request is two frames: a [`Script`] and its
//! arguments. The reply is two frames, a result and a failure, of which one is empty. A frame is a
//! 64-bit big-endian length and that many bytes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use handoff_core::failure::Failure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::compile::{Filter, Script};
use crate::evaluate::evaluate;
use crate::{CPU_SECONDS, MEMORY_MIB, STACK_MIB, on_large_stack};

pub(crate) const ARGUMENT: &str = "--internal-jq-evaluator";

/// Call this first in `main`. In a process that was started to evaluate expressions, it never
/// returns.
pub fn serve_if_child() {
    let first_argument = std::env::args_os().nth(1);
    if first_argument.is_none_or(|argument| argument != ARGUMENT) {
        return;
    }
    if let Err(error) = on_large_stack(serve).flatten() {
        eprintln!("{error}");
    }
    std::process::exit(1);
}

/// Answers requests until the parent's pipe closes.
fn serve() -> io::Result<()> {
    // A core dump would put field values on the disk.
    limit(Resource::Core, 0)?;
    #[cfg(target_os = "linux")]
    limit(Resource::Data, (MEMORY_MIB + STACK_MIB) << 20)?;
    let mut requests = io::stdin().lock();
    // Stdout would split a reply at every byte that looks like a line break.
    let mut replies = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut filters = HashMap::new();
    loop {
        let script = read_frame(&mut requests)?;
        let arguments = read_frame(&mut requests)?;
        // The limit counts whole seconds since the process began.
        let used = clock_gettime(ClockId::ProcessCPUTime).tv_sec.unsigned_abs();
        limit(Resource::Cpu, used + 1 + CPU_SECONDS)?;
        let filter = cached(&mut filters, script);
        let reply = match filter.and_then(|filter| evaluate(filter, &arguments)) {
            Ok(result) => frames(&result, &[]),
            Err(failure) => frames(&[], &serde_json::to_vec(&failure)?),
        };
        replies.write_all(&reply)?;
    }
}

/// The compiled filter for `script`, which is compiled on first use.
fn cached(filters: &mut HashMap<Vec<u8>, Filter>, script: Vec<u8>) -> Result<&Filter, Failure> {
    match filters.entry(script) {
        Entry::Occupied(entry) => Ok(entry.into_mut()),
        Entry::Vacant(entry) => {
            let filter = compile(entry.key())
                .map_err(|problem| Failure::permanent(format!("does not compile: {problem}")))?;
            Ok(entry.insert(filter))
        }
    }
}

fn compile(script: &[u8]) -> Result<Filter, String> {
    let script: Script = serde_json::from_slice(script).map_err(|error| error.to_string())?;
    script.filter()
}

fn limit(resource: Resource, wanted: u64) -> io::Result<()> {
    let maximum = getrlimit(resource).maximum;
    let current = Some(wanted.min(maximum.unwrap_or(wanted)));
    setrlimit(resource, Rlimit { current, maximum })?;
    Ok(())
}

pub(crate) fn frames(first: &[u8], second: &[u8]) -> Vec<u8> {
    let length = |frame: &[u8]| (frame.len() as u64).to_be_bytes();
    [&length(first), first, &length(second), second].concat()
}

fn read_frame(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    from.read_exact(&mut length)?;
    let mut frame = vec![0; u64::from_be_bytes(length) as usize];
    from.read_exact(&mut frame)?;
    Ok(frame)
}
