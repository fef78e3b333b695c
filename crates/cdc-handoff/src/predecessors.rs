//! Lets a program that was killed and started again on one machine go on at once, instead of
//! waiting for its old leases to run out.

use std::fs;

use handoff_core::keys;
use handoff_journal::{Journal, Member, Result};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::load::host_name;

/// Equal for processes whose ids mean the same: those of one boot and one container. `None` where
/// the system does not say.
pub fn process_space() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    Some(keys::digest([&host_name(), &boot, namespace.to_str()?]))
}

/// Ends the leases of the programs with this one's role that this machine knows to be dead.
pub async fn take_over_from_dead(journal: &Journal, me: &Member) -> Result<()> {
    for other in journal.members().list(me.role).await? {
        let is_here = me.process_space.is_some() && other.process_space == me.process_space;
        if is_here && has_ended(other.pid) {
            tracing::info!("process {} has ended, so its leases are free", other.pid);
            journal.leases().revoke(&other.id).await?;
            journal.members().depart(&other).await?;
        }
    }
    Ok(())
}

fn has_ended(pid: u32) -> bool {
    let pid = pid.try_into().ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}
