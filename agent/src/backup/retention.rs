//! Which backups stay. It counts backups and days that have one, not time, so a long outage costs none.

use std::collections::BTreeSet;

const DAY: u64 = 24 * 60 * 60;

/// For each of `times`, the newest first: whether it is among the `keep` newest, or the last of one of `days` days.
pub(super) fn stays(times: &[u64], keep: u16, days: u16) -> Vec<bool> {
    let mut seen = BTreeSet::new();
    let stays = |(place, time): (usize, &u64)| {
        let is_last_of_its_day = seen.insert(time / DAY) && seen.len() <= days.into();
        is_last_of_its_day || place < keep.max(1).into()
    };
    times.iter().enumerate().map(stays).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thinned(times: &[u64], keep: u16, days: u16) -> Vec<u64> {
        times.iter().zip(stays(times, keep, days)).filter(|(_, stays)| *stays).map(|(time, _)| *time).collect()
    }

    #[test]
    fn the_newest_stay_and_the_last_of_each_day() {
        let hourly: Vec<_> = (0..24 * 5).rev().map(|hour| hour * 3600).collect();
        assert_eq!(thinned(&hourly, 2, 3), [119, 118, 95, 71].map(|hour| hour * 3600));
        assert_eq!(thinned(&hourly, 1, 0), [119 * 3600]);
    }

    #[test]
    fn thinning_after_each_backup_keeps_what_thinning_once_would() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (keep, days) = (random.u16(1..6), random.u16(..6));
            let (mut all, mut kept, mut now) = (Vec::new(), Vec::new(), 0);
            for _ in 0..60 {
                now += random.u64(1..[3600, 3 * DAY][random.clone().usize(..2)]);
                all.insert(0, now);
                kept.insert(0, now);
                kept = thinned(&kept, keep, days);
                assert!(kept[0] == now && kept.len() <= usize::from(keep + days), "seed {seed}");
                assert_eq!(kept, thinned(&all, keep, days), "seed {seed}");
            }
        }
    }
}
