//! Has a C compiler judge the format tables against the kernel's and rdma-core's headers.

mod claim;
mod compiler;

pub use claim::Claim;
pub use compiler::Headers;

use claim::Expected;

impl Headers {
    /// One line for each claim that the headers do not bear out.
    pub fn check(&self, claims: &[Claim]) -> Vec<String> {
        let values = self.evaluate(claims);
        let identifiers = self.identifiers();
        let complaint = |(claim, value): (&Claim, Option<u64>)| {
            let Claim { what, expression, .. } = claim;
            match (claim.expected, value) {
                (Expected::Value(ours), Some(theirs)) if same(ours, theirs) => None,
                (Expected::Value(ours), Some(theirs)) => {
                    Some(format!("{what} is {ours:#x}, but {expression} is {theirs:#x}"))
                }
                (Expected::Value(_), None) => Some(format!(
                    "{what} is unchecked: {} has no {expression}, and the row names no source",
                    claim.header
                )),
                (Expected::Absent { source: "" }, _) => Some(format!("{what} has an empty source")),
                (Expected::Absent { .. }, None) if !identifiers.contains(expression) => None,
                (Expected::Absent { source }, _) => Some(format!(
                    "{what} is said to come from {source}, but an installed header has {expression}"
                )),
            }
        };
        claims.iter().zip(values).filter_map(complaint).collect()
    }
}

/// C makes `1 << 31` in an enum a negative `int`.
fn same(ours: u64, theirs: u64) -> bool {
    ours == theirs || u32::try_from(ours).is_ok_and(|ours| ours as i32 as u64 == theirs)
}
