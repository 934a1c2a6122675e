//! Whether a member starts from its data, founds the cluster, or must not start. No I/O.
//!
//! Existing data always wins, and silence never permits founding.

use super::record::Phase;

#[derive(Debug, Clone, Copy)]
pub(super) struct Evidence {
    /// From the volume's record, if it has one.
    pub phase: Option<Phase>,
    pub has_data: bool,
    /// This node has run the member before, whatever its folder now holds.
    pub node_was_member: bool,
    /// `None` until the store has answered.
    pub store_says_founded: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Resume,
    Found,
    AskStore,
    /// Data that nothing shows to be this cluster's.
    ForeignData,
    /// The volume's record outlived its data.
    DataLost,
    /// The folder is empty, though this node has had data in it: a disk may be mounted late.
    DataAbsent,
    /// A blank volume, in a cluster that has had an etcd.
    AlreadyFounded,
}

pub(super) fn decide(evidence: Evidence) -> Verdict {
    let Evidence { phase, has_data, node_was_member, store_says_founded } = evidence;
    match (has_data, phase) {
        (true, Some(_)) => Verdict::Resume,
        (true, None) if node_was_member => Verdict::Resume,
        (true, None) => Verdict::ForeignData,
        (false, Some(Phase::Member)) => Verdict::DataLost,
        (false, None) if node_was_member => Verdict::DataAbsent,
        // An intent to found is asked about again: another volume may have been used meanwhile.
        (false, Some(Phase::Founding) | None) => match store_says_founded {
            None => Verdict::AskStore,
            Some(true) => Verdict::AlreadyFounded,
            Some(false) => Verdict::Found,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_founded_over_data_or_any_sign_of_it_or_in_silence() {
        let mut founded = 0;
        for phase in [None, Some(Phase::Founding), Some(Phase::Member)] {
            for (has_data, node_was_member) in [(false, false), (false, true), (true, false), (true, true)] {
                for store_says_founded in [None, Some(false), Some(true)] {
                    let evidence = Evidence { phase, has_data, node_was_member, store_says_founded };
                    match decide(evidence) {
                        Verdict::Found => {
                            founded += 1;
                            assert!(!has_data && phase != Some(Phase::Member), "{evidence:?}");
                            assert!(!node_was_member || phase == Some(Phase::Founding), "{evidence:?}");
                            assert_eq!(store_says_founded, Some(false));
                        }
                        verdict => {
                            assert!(!(has_data && phase.is_some()) || verdict == Verdict::Resume, "{evidence:?}")
                        }
                    }
                }
            }
        }
        assert_eq!(founded, 3);
    }
}
