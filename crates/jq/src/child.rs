//! The child process that evaluates expressions. A request is two frames: a [`Script`] and its
//! arguments. The reply is two frames, a result and a failure, of which one is empty. A frame is a
//! 64-bit big-endian length and that many bytes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use handoff_core::failure::Failure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::compile::{Filter, Script};
use crate::evaluate::evaluate;
use crate::{CPU_SECONDS, MEMORY_MIB, STACK_MIB, on_large_stack};

pub(crate) const ARGUMENT: &str = "--internal-jq-evaluator";

/// While requests keep coming, replies are sent and the limit on processor time is moved this often.
const TICK: Duration = Duration::from_millis(20);
const PIPE_BYTES: usize = 64 << 10;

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
    let mut requests = BufReader::with_capacity(PIPE_BYTES, io::stdin().lock());
    // Stdout would split a reply at every byte that looks like a line break.
    let mut replies = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut unsent = Vec::new();
    let mut filters = HashMap::new();
    let mut next_tick = Instant::now();
    loop {
        let script = read_frame(&mut requests)?;
        let arguments = read_frame(&mut requests)?;
        if Instant::now() >= next_tick {
            next_tick = Instant::now() + TICK;
            // The limit counts whole seconds since the process began.
            let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
            let by_next_tick = used.unwrap_or_default() + TICK;
            limit(Resource::Cpu, by_next_tick.as_secs() + 1 + CPU_SECONDS)?;
        }
        let filter = cached(&mut filters, script);
        match filter.and_then(|filter| evaluate(filter, &arguments)) {
            Ok(result) => write_frames(&mut unsent, &result, &[]),
            Err(failure) => write_frames(&mut unsent, &[], &serde_json::to_vec(&failure)?),
        }
        if requests.buffer().is_empty() || unsent.len() > PIPE_BYTES || Instant::now() >= next_tick
        {
            replies.write_all(&std::mem::take(&mut unsent))?;
        }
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

pub(crate) fn write_frames(to: &mut Vec<u8>, first: &[u8], second: &[u8]) {
    for frame in [first, second] {
        to.extend((frame.len() as u64).to_be_bytes());
        to.extend(frame);
    }
}

fn read_frame(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    from.read_exact(&mut length)?;
    let mut frame = vec![0; u64::from_be_bytes(length) as usize];
    from.read_exact(&mut frame)?;
    Ok(frame)
}
