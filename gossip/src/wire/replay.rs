/// Which of one sender's recent datagram numbers have been seen. Anything older counts as seen.
#[derive(Debug, Clone, Copy, Default)]
pub struct Window {
    highest: u32,
    seen: u64,
}

impl Window {
    /// True only the first time that it is given a number.
    pub fn admit(&mut self, number: u32) -> bool {
        if number > self.highest {
            self.seen = self.seen.unbounded_shl(number - self.highest);
            self.highest = number;
        }
        let bit = 1u64.unbounded_shl(self.highest - number);
        let is_new = bit != 0 && self.seen & bit == 0;
        self.seen |= bit;
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn admits_reordered_numbers_once() {
        let mut window = Window::default();
        let admitted = [5, 3, 5, 3, 4, 1000, 5, 990, 990, u32::MAX, 0].map(|number| window.admit(number));
        assert_eq!(admitted, [true, true, false, false, true, true, false, true, false, true, false]);
    }
}
