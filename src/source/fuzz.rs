//! A seeded mutation fuzzer. Each target runs briefly with the tests, or for `SILT_FUZZ_SECONDS`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

const QUICK_CASES: u64 = 1500;
const TOKENS: [&str; 30] = [
    "\"",
    "\"\"",
    "\\",
    "\\u",
    "\\ud83e",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    ";",
    "\t",
    "\n",
    "\r",
    "\r\n",
    "null",
    "-",
    ".",
    "0",
    "e400",
    "9223372036854775807",
    "-9223372036854775808",
    "99999999999999999999999999999999999999999",
    "é",
    "🦀",
    "\u{feff}",
    "\0",
    " ",
    "+",
];

/// Calls `check` with damaged copies of the samples. A panic is shown with the input that caused it.
pub fn run<S: AsRef<[u8]>>(samples: &[S], check: impl Fn(usize, &[u8], &mut Rng)) {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let (seconds, seed, start) = (setting("SILT_FUZZ_SECONDS"), setting("SILT_FUZZ_SEED").unwrap_or(1), Instant::now());
    let (mut random, mut cases) = (Rng::with_seed(seed), 0);
    while seconds.map_or(cases < QUICK_CASES, |seconds| start.elapsed() < Duration::from_secs(seconds)) {
        let sample = random.usize(..samples.len());
        let mut input = samples[sample].as_ref().to_vec();
        for _ in 0..random.usize(..4) {
            let at = random.usize(..=input.len());
            let other = samples[random.usize(..samples.len())].as_ref();
            let new = match random.u8(..6) {
                0 => vec![random.u8(..)],
                1 => Vec::new(),
                2 => other[random.usize(..other.len())..].iter().copied().take(random.usize(..40)).collect(),
                _ => random.choice(TOKENS).unwrap().into(),
            };
            let removed = random.choice([0, 0, 1, 1, 2, 9]).unwrap();
            drop(input.splice(at..(at + removed).min(input.len()), new));
        }
        let passed = catch_unwind(AssertUnwindSafe(|| check(sample, &input, &mut random))).is_ok();
        assert!(passed, "seed {seed}, case {cases}, sample {sample}: b\"{}\"", input.escape_ascii());
        cases += 1;
    }
    println!("{}: {cases} cases", std::thread::current().name().unwrap_or_default());
}
