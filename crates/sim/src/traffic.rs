//! Seeded traffic on Accounts.

use serde_json::json;

use crate::{Change, Org, Result};

const CITIES: [&str; 5] = ["Lisbon", "Nairobi", "Osaka", "São Paulo", "Tromsø"];

/// Creates, updates and now and then deletes Accounts, one event a step. Creates and updates set
/// `NumberOfEmployees` to the step's number, so a receiver can tell the order.
pub struct Traffic {
    random: fastrand::Rng,
    live: Vec<String>,
    records: usize,
    steps: u32,
}

impl Traffic {
    /// Keeps at most `records` Accounts alive.
    pub fn new(seed: u64, records: usize) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            live: Vec::new(),
            records,
            steps: 0,
        }
    }

    /// Commits one change, and returns its record's id.
    pub fn step(&mut self, org: &Org) -> Result<String> {
        self.steps += 1;
        let step = self.steps;
        let city = self.random.choice(CITIES);
        if self.live.is_empty() || (self.live.len() < self.records && self.random.u8(..3) == 0) {
            let fields = json!({"Name": format!("Account {step}"), "BillingCity": city, "NumberOfEmployees": step});
            let id = org.create("Account", fields)?;
            self.live.push(id.clone());
            return Ok(id);
        }
        let index = self.random.usize(..self.live.len());
        let change = if self.random.u8(..50) == 0 {
            Change::delete(&self.live.swap_remove(index))
        } else {
            let website = self
                .random
                .bool()
                .then(|| format!("https://example.com/{step}"));
            Change::update(
                &self.live[index],
                json!({"BillingCity": city, "Website": website, "NumberOfEmployees": step}),
            )
        };
        org.commit(change)
    }
}
