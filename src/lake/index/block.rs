//! A short run of sorted index entries, packed so that any one of them can be read without the rest.
//!
//! An entry has three parts: the top half of a print, the rest of it, and a row number. The first and the last
//! are stored as their distance from a count that rises by one, in as few bits as the block needs. So serial keys
//! in the order of their rows take no room, and a bucket can send the index of a large table in a few reads.
//!
//! A block is a checksum, the starts of the two counts, the bits of each part, the number of entries, and the entries.

const HEAD_BYTES: usize = 20;
const ENTRY_BYTES_MAX: usize = 16;

pub struct Block<'a> {
    layout: Layout,
    count: usize,
    entry_bytes: usize,
    entries: &'a [u8],
}

#[derive(Clone, Copy)]
struct Layout {
    first_top: u64,
    first_row: u32,
    bits: [u8; 3],
}

pub fn top(entry: u128) -> u64 {
    (entry >> 64) as u64
}

/// On a few bytes this is several times quicker than a CRC.
#[inline]
fn checksum(bytes: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64(bytes) as u32
}

impl Layout {
    fn of(entries: &[u128]) -> Self {
        let lowest = entries.first().map_or(0, |&entry| top(entry));
        let (mut lag, mut first_row) = (0, i64::MAX);
        for (place, &entry) in (0_u64..).zip(entries) {
            // A key that repeats falls behind the count.
            lag = place.saturating_sub(top(entry) - lowest).max(lag);
            first_row = first_row.min(i64::from(entry as u32) - place as i64);
        }
        let layout = Self { first_top: lowest.wrapping_sub(lag), first_row: first_row as u32, bits: [0; 3] };
        let parts = entries.iter().enumerate().map(|(place, &entry)| layout.parts(place, entry));
        let used = parts.fold([0; 3], |used, parts| [used[0] | parts[0], used[1] | parts[1], used[2] | parts[2]]);
        Self { bits: used.map(|used: u64| (u64::BITS - used.leading_zeros()) as u8), ..layout }
    }

    /// The arithmetic wraps, so no choice of starts can lose anything.
    #[inline]
    fn parts(&self, place: usize, entry: u128) -> [u64; 3] {
        let row = (entry as u32).wrapping_sub(self.first_row).wrapping_sub(place as u32);
        [top(entry).wrapping_sub(self.first_top).wrapping_sub(place as u64), (entry as u64) >> 32, row.into()]
    }

    #[inline]
    fn entry_bytes(&self) -> usize {
        self.bits.iter().map(|&bits| usize::from(bits)).sum::<usize>().div_ceil(8)
    }
}

impl<'a> Block<'a> {
    /// Appends a block of at most 255 sorted entries.
    pub fn pack(entries: &[u128], packed: &mut Vec<u8>) {
        let (layout, start) = (Layout::of(entries), packed.len());
        packed.extend([0; 4]);
        packed.extend(layout.first_top.to_le_bytes());
        packed.extend(layout.first_row.to_le_bytes());
        packed.extend(layout.bits);
        packed.push(entries.len() as u8);
        let ([top_bits, rest_bits, _], width) = (layout.bits, layout.entry_bytes());
        for (place, &entry) in entries.iter().enumerate().filter(|_| width > 0) {
            let [top, rest, row] = layout.parts(place, entry).map(u128::from);
            let end = packed.len() + width;
            packed.extend_from_slice(&(top | (rest | row << rest_bits) << top_bits).to_le_bytes());
            packed.truncate(end);
        }
        let sum = checksum(&packed[start + 4..]);
        packed[start..start + 4].copy_from_slice(&sum.to_le_bytes());
    }

    /// `None` if the bytes are damaged.
    pub fn open(bytes: &'a [u8]) -> Option<Self> {
        let (sum, rest) = bytes.split_first_chunk()?;
        let (first_top, rest) = rest.split_first_chunk()?;
        let (first_row, rest) = rest.split_first_chunk()?;
        let (&[top_bits, rest_bits, row_bits, count], entries) = rest.split_first_chunk()?;
        let (first_top, first_row) = (u64::from_le_bytes(*first_top), u32::from_le_bytes(*first_row));
        let (layout, count) = (Layout { first_top, first_row, bits: [top_bits, rest_bits, row_bits] }, count.into());
        let is_sound = checksum(&bytes[4..]) == u32::from_le_bytes(*sum)
            && bytes.len() == HEAD_BYTES + count * layout.entry_bytes();
        is_sound.then_some(Self { layout, count, entry_bytes: layout.entry_bytes(), entries })
    }

    /// The entries from a place on.
    pub fn entries_from(&self, place: usize) -> impl Iterator<Item = u128> {
        (place..self.count).map(|place| self.get(place))
    }

    /// The place of the first entry whose top half is not below `top`, for a caller that knows that it is `from` or
    /// later.
    #[inline]
    pub fn seek(&self, from: usize, top: u64) -> usize {
        if self.layout.bits[0] == 0 && self.layout.first_top.checked_add(self.count as u64).is_some() {
            return top.saturating_sub(self.layout.first_top).min(self.count as u64) as usize;
        }
        // In a large batch, each key is just after the one before it.
        let near = (from + 2).min(self.count);
        if let Some(place) = (from..near).find(|&place| self.top_at(place) >= top) {
            return place;
        }
        let (mut low, mut high) = (near, self.count);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.top_at(middle) < top { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    /// The entries from a place on, for as long as they have this top half.
    #[inline]
    pub fn entries_with(&self, place: usize, top: u64) -> impl Iterator<Item = u128> {
        (place..self.count).take_while(move |&place| self.top_at(place) == top).map(|place| self.get(place))
    }

    #[inline]
    fn top_at(&self, place: usize) -> u64 {
        let mask = u64::MAX.unbounded_shr(u64::BITS - u32::from(self.layout.bits[0]));
        (self.packed_at(place) as u64 & mask).wrapping_add(self.layout.first_top).wrapping_add(place as u64)
    }

    #[inline]
    fn packed_at(&self, place: usize) -> u128 {
        let onward = &self.entries[place * self.entry_bytes..];
        u128::from_le_bytes(onward.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; ENTRY_BYTES_MAX];
            padded.iter_mut().zip(onward).for_each(|(padded, byte)| *padded = *byte);
            padded
        }))
    }

    #[inline]
    fn get(&self, place: usize) -> u128 {
        let Layout { first_top, first_row, bits } = self.layout;
        let mut packed = self.packed_at(place);
        let mut take = |bits: u8| {
            let part = packed & ((1 << bits) - 1);
            packed >>= bits;
            part
        };
        let top = (take(bits[0]) as u64).wrapping_add(first_top).wrapping_add(place as u64);
        let rest = take(bits[1]);
        let row = (take(bits[2]) as u32).wrapping_add(first_row).wrapping_add(place as u32);
        u128::from(top) << 64 | rest << 32 | u128::from(row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(entries: &[u128]) -> Vec<u8> {
        let mut bytes = Vec::new();
        Block::pack(entries, &mut bytes);
        bytes
    }

    #[test]
    fn any_sorted_entries_come_back_and_are_found() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [top_mask, rest_mask, row_mask] =
                [64, 32, 32].map(|bits| (1_u128 << [0, 2, bits / 2, bits][random.usize(..4)]) - 1);
            let mask = top_mask << 64 | rest_mask << 32 | row_mask;
            let base = [0, u128::MAX, random.u128(..)][random.usize(..3)] & !mask;
            let mut entries: Vec<u128> = (0..random.usize(1..=128)).map(|_| base | random.u128(..) & mask).collect();
            entries.sort_unstable();
            let bytes = packed(&entries);
            let block = Block::open(&bytes).unwrap();
            assert_eq!(block.entries_from(0).collect::<Vec<_>>(), entries);
            let sought = base | random.u128(..) & mask;
            assert_eq!(block.seek(0, top(sought)), entries.partition_point(|&entry| top(entry) < top(sought)));
        }
    }

    #[test]
    fn serial_keys_take_no_room() {
        let entries: Vec<u128> = (0..128).map(|place| (5000 + place) << 64 | (70 + place)).collect();
        assert_eq!(packed(&entries).len(), HEAD_BYTES);
    }

    #[test]
    fn damage_is_noticed() {
        let bytes = packed(&[3 << 64 | 9, 90 << 64 | 1]);
        for place in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[place] ^= 1;
            assert!(Block::open(&damaged).is_none() && Block::open(&bytes[..place]).is_none());
        }
    }
}
