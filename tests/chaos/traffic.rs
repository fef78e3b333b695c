//! Seeded changes to Accounts. Each sets `NumberOfEmployees` to its own number.

use handoff_sim::{Change, Org};
use serde_json::json;

pub struct Traffic {
    random: fastrand::Rng,
    most_records: usize,
    /// Each record, and whether it is deleted.
    records: Vec<(String, bool)>,
    pub made: usize,
}

impl Traffic {
    pub fn new(seed: u64, events: usize) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            most_records: (events / 100).max(20),
            records: Vec::new(),
            made: 0,
        }
    }

    pub fn step(&mut self, org: &Org) {
        let number = self.made;
        self.made += 1;
        if self.records.len() < self.most_records {
            let id = org.create(
                "Account",
                json!({"Name": format!("Account {number}"), "NumberOfEmployees": number}),
            );
            return self.records.push((id.unwrap(), false));
        }
        let (id, is_deleted) = &mut self.records[self.random.usize(..self.most_records)];
        let change = match self.random.u32(..1000) {
            _ if std::mem::take(is_deleted) => Change::undelete(id),
            0..10 => {
                *is_deleted = true;
                Change::delete(id)
            }
            10..15 => Change::update(id, json!({"NumberOfEmployees": number})).gap(),
            15..17 => Change::update(
                id,
                json!({"NumberOfEmployees": number, "Phone": format!("poison {number}")}),
            ),
            _ => Change::update(
                id,
                json!({"NumberOfEmployees": number, "BillingCity": format!("City {number}")}),
            ),
        };
        org.commit(change).unwrap();
    }
}
