//! The process that evaluates. A request is two frames, a [`Source`] and its arguments; the reply is two frames,
//! a result and a failure, of which one is empty. A frame is a 64-bit big-endian length and that many bytes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use handoff_core::failure::Failure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::compile::{Filter, Source};
use crate::evaluate::evaluate;
use crate::{CPU_SECONDS, MEMORY_MIB};

pub(crate) const ARGUMENT: &str = "--internal-jq-evaluator";
const STACK_MIB: u64 = 32;

/// Call this first in `main`. In a process that was started to evaluate expressions, it never returns.
pub fn serve_if_child() {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|argument| argument == ARGUMENT)
    {
        let served = std::thread::Builder::new()
            .stack_size((STACK_MIB << 20) as usize)
            .spawn(serve);
        if let Ok(Ok(Err(error))) | Err(error) = served.map(|thread| thread.join()) {
            eprintln!("{error}");
        }
        std::process::exit(1);
    }
}

/// Ends when the parent's pipe closes.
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
        let (source, arguments) = (read_frame(&mut requests)?, read_frame(&mut requests)?);
        // The limit counts whole seconds since the process began.
        let used = clock_gettime(ClockId::ProcessCPUTime).tv_sec.unsigned_abs();
        limit(Resource::Cpu, used + 1 + CPU_SECONDS)?;
        let reply =
            match cached(&mut filters, source).and_then(|filter| evaluate(filter, &arguments)) {
                Ok(result) => frames(&result, &[]),
                Err(failure) => frames(&[], &serde_json::to_vec(&failure)?),
            };
        replies.write_all(&reply)?;
    }
}

fn cached(filters: &mut HashMap<Vec<u8>, Filter>, source: Vec<u8>) -> Result<&Filter, Failure> {
    Ok(match filters.entry(source) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => {
            let source =
                serde_json::from_slice::<Source>(new.key()).map_err(|error| error.to_string());
            let filter = source.and_then(|source| source.filter());
            new.insert(
                filter.map_err(|problem| {
                    Failure::permanent(format!("does not compile: {problem}"))
                })?,
            )
        }
    })
}

fn limit(resource: Resource, wanted: u64) -> io::Result<()> {
    let maximum = getrlimit(resource).maximum;
    Ok(setrlimit(
        resource,
        Rlimit {
            current: Some(wanted.min(maximum.unwrap_or(wanted))),
            maximum,
        },
    )?)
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
