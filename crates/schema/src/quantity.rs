//! Resource quantities such as `100m`, `1.5Gi` and `2e3`.

use std::cmp::Ordering;
use std::fmt;

const NANO: i128 = 1_000_000_000;
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An exact amount, to nine decimal places, that remembers which notation it was written in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// Why a text is not a quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("a quantity is a number with an optional suffix, such as 100m, 2, 1.5Gi or 1e3")]
    Malformed,
    #[error("the quantity is too large")]
    TooLarge,
}

impl Quantity {
    /// Reads a quantity. Anything finer than a billionth is rounded away from zero.
    pub fn parse(text: &str) -> Result<Self, QuantityError> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return Err(QuantityError::Malformed);
        }
        let (notation, power) = read_suffix(suffix).ok_or(QuantityError::Malformed)?;
        let fraction = fraction.trim_end_matches('0');
        let places = i64::try_from(fraction.len()).map_err(|_| QuantityError::TooLarge)?;
        let digits: i128 = format!("0{whole}{fraction}").parse().map_err(|_| QuantityError::TooLarge)?;
        let magnitude = match notation {
            // Binary amounts count bytes, and are capped at what a 64-bit count can hold.
            Notation::Binary => digits
                .checked_mul(1 << power)
                .and_then(|scaled| shift(scaled, 9 - places))
                .map(|nanos| nanos.min(i128::from(i64::MAX) * NANO)),
            _ => shift(digits, 9 - places + i64::from(power)),
        };
        let magnitude = magnitude.ok_or(QuantityError::TooLarge)?;
        Ok(Self { nanos: if text.starts_with('-') { -magnitude } else { magnitude }, notation })
    }

    /// The amount in thousandths, rounded away from zero and saturating.
    pub fn milli(self) -> i64 {
        saturate(divide_up(self.nanos, NANO / 1000))
    }

    /// The amount in whole units, rounded away from zero and saturating.
    pub fn whole(self) -> i64 {
        saturate(divide_up(self.nanos, NANO))
    }

    /// The amount rounded away from zero to a thousandth, the finest that a resource can be asked for.
    pub fn rounded_to_milli(self) -> Self {
        Self { nanos: divide_up(self.nanos, NANO / 1000).saturating_mul(NANO / 1000), ..self }
    }

    /// The nearest floating-point number.
    pub fn approximate(self) -> f64 {
        self.nanos as f64 / NANO as f64
    }

    pub fn negated(self) -> Self {
        Self { nanos: self.nanos.saturating_neg(), ..self }
    }

    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    pub fn is_whole(self) -> bool {
        self.nanos % NANO == 0
    }
}

/// The notation, and the power of its base (2 or 10), that a suffix stands for.
fn read_suffix(suffix: &str) -> Option<(Notation, i32)> {
    let power_in = |suffixes: &[&str], first: i32, step: usize| {
        (first..).step_by(step).zip(suffixes).find(|(_, known)| **known == suffix).map(|(power, _)| power)
    };
    if let Some(power) = power_in(&DECIMAL_SUFFIXES, -9, 3) {
        return Some((Notation::Decimal, power));
    }
    if let Some(power) = power_in(&BINARY_SUFFIXES, 10, 10) {
        return Some((Notation::Binary, power));
    }
    Some((Notation::Exponent, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

/// `digits` × 10^`places`, rounded up.
fn shift(digits: i128, places: i64) -> Option<i128> {
    let factor = u32::try_from(places.unsigned_abs()).ok().and_then(|places| 10_i128.checked_pow(places));
    match factor {
        _ if digits == 0 => Some(0),
        Some(factor) if places < 0 => Some(divide_up(digits, factor)),
        None if places < 0 => Some(1),
        factor => digits.checked_mul(factor?),
    }
}

fn divide_up(amount: i128, unit: i128) -> i128 {
    amount / unit + (amount % unit).signum()
}

fn saturate(amount: i128) -> i64 {
    i64::try_from(amount).unwrap_or(if amount < 0 { i64::MIN } else { i64::MAX })
}

/// Divides by `base` as often as that is exact, at most `limit` times.
fn reduce(mut amount: i128, base: i128, limit: usize) -> (i128, usize) {
    let mut steps = 0;
    while steps < limit && amount % base == 0 {
        amount /= base;
        steps += 1;
    }
    (amount, steps)
}

/// The canonical form: no fraction, and the largest suffix of the notation that loses nothing.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        match self.notation {
            Notation::Binary if self.is_whole() && self.nanos.abs() >= 1024 * NANO => {
                let (amount, steps) = reduce(self.nanos / NANO, 1024, BINARY_SUFFIXES.len());
                write!(f, "{amount}{}", steps.checked_sub(1).map_or("", |index| BINARY_SUFFIXES[index]))
            }
            Notation::Exponent => match reduce(self.nanos, 1000, usize::MAX) {
                (amount, 3) => write!(f, "{amount}"),
                (amount, steps) => write!(f, "{amount}e{}", steps.cast_signed() * 3 - 9),
            },
            _ => {
                let (amount, steps) = reduce(self.nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
                write!(f, "{amount}{}", DECIMAL_SUFFIXES[steps])
            }
        }
    }
}

/// Saturates. The sum keeps the notation of the first amount that isn't zero.
impl std::ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let notation = if self.is_zero() { other.notation } else { self.notation };
        Self { nanos: self.nanos.saturating_add(other.nanos).max(-i128::MAX), notation }
    }
}

impl std::ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { nanos: self.nanos.saturating_sub(other.nanos).max(-i128::MAX), ..self }
    }
}

impl From<i64> for Quantity {
    fn from(count: i64) -> Self {
        Self { nanos: i128::from(count) * NANO, notation: Notation::Decimal }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn canonical_forms_and_amounts() {
        for (text, canonical, milli) in [
            ("0.5", "500m", 500),
            ("1000m", "1", 1000),
            ("1500", "1500", 1_500_000),
            ("2000", "2k", 2_000_000),
            ("1024Mi", "1Gi", 1_073_741_824_000),
            ("1.5Gi", "1536Mi", 1_610_612_736_000),
            ("0.5Ki", "512", 512_000),
            ("1e9", "1e9", 1_000_000_000_000),
            ("1E4", "10e3", 10_000_000),
            ("1e-2", "10e-3", 10),
            ("1E", "1E", i64::MAX),
            ("-.1m", "-100u", -1),
            ("1e-400", "1e-9", 1),
            ("0Gi", "0", 0),
            ("9Ei", "9223372036854775807", i64::MAX),
        ] {
            let quantity = Quantity::parse(text).unwrap();
            assert_eq!((quantity.to_string().as_str(), quantity.milli()), (canonical, milli), "{text}");
            assert_eq!(Quantity::parse(canonical), Ok(quantity), "{text}");
        }
    }

    #[test]
    fn refusals() {
        for text in ["", "-", ".", "1.2.3", "1K", "1 Gi", "Gi", "1e", "1e1.5", "--1", "é"] {
            assert_eq!(Quantity::parse(text), Err(QuantityError::Malformed), "{text}");
        }
        assert_eq!(Quantity::parse("1e400"), Err(QuantityError::TooLarge));
    }
}
