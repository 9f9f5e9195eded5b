//! Numbers with all their digits, since a float cannot tell 2^53 from 2^53 + 1, nor hold 0.1.

use std::cmp::Ordering;

/// The value is `0.digits` times ten to the power of `point`. Each value has one form, so `2` and
/// `2.0` are equal.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Number {
    /// -1, 0 or 1.
    sign: i8,
    point: i64,
    /// With no zero at either end.
    digits: String,
}

impl Number {
    /// Reads decimal digits, with an optional sign, fraction and exponent.
    pub(super) fn read(text: &str) -> Option<Self> {
        let (sign, text) = split_sign(text);
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
        let (exponent_sign, exponent) = split_sign(exponent);
        if ![whole, fraction, exponent].into_iter().all(is_digits) {
            return None;
        }
        let all = whole.chars().chain(fraction.chars());
        let Some(first) = all.clone().position(|digit| digit != '0') else {
            return Some(Self::default());
        };
        let zeros_at_end = all.clone().rev().take_while(|&digit| digit == '0').count();
        let digits = all.take(whole.len() + fraction.len() - zeros_at_end).skip(first).collect();
        let exponent = i64::from(exponent_sign) * i64::from(exponent.parse().unwrap_or(u32::MAX));
        Some(Self { sign, point: whole.len() as i64 - first as i64 + exponent, digits })
    }

    /// The power of ten that the last digit stands for.
    fn scale(&self) -> i64 {
        self.point - self.digits.len() as i64
    }

    pub(super) fn is_integer(&self) -> bool {
        self.scale() >= 0
    }

    /// The digits of an integer that every float holds exactly. A longer one that is written as a
    /// float may have been rounded on its way here.
    pub(super) fn as_exact_integer(&self) -> Option<String> {
        let width = usize::try_from(self.point).ok()?.max(1);
        let sign = if self.sign < 0 { "-" } else { "" };
        (self.is_integer() && width <= f64::DIGITS as usize)
            .then(|| format!("{sign}{:0<width$}", self.digits))
    }

    /// Whether [`is_multiple_of`](Self::is_multiple_of) can take this number.
    pub(super) fn is_divisor(&self) -> bool {
        self.sign > 0 && self.digits.parse::<u64>().is_ok()
    }

    pub(super) fn is_multiple_of(&self, divisor: &Self) -> bool {
        let Ok(modulus) = divisor.digits.parse::<u64>().map(u128::from) else { return false };
        // A `u64` has fewer than 64 factors of 2 or 5, so more zeros than that change nothing.
        let Ok(zeros) = usize::try_from((self.scale() - divisor.scale()).min(64)) else {
            return self.sign == 0;
        };
        let digits = self.digits.bytes().map(|digit| digit - b'0');
        let digits = digits.chain(std::iter::repeat_n(0, zeros));
        digits.fold(0, |rest, digit| (rest * 10 + u128::from(digit)) % modulus) == 0
    }

    /// Whether a tool that reads this number as a float gets `other`, as it gets 0 for `1e-999`.
    pub(super) fn rounds_to(&self, other: &Self, is_f32: bool) -> bool {
        let float = |Self { sign, point, digits }: &Self| {
            let size = serde_json::from_str::<f64>(&format!("0.{digits}0e{point}"));
            let size = size.ok().map(|size| if is_f32 { f64::from(size as f32) } else { size });
            size.map(|size| size * f64::from(*sign))
        };
        (is_f32 || !self.is_integer()) && float(self).is_some_and(|own| Some(own) == float(other))
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_size = (self.point, &self.digits).cmp(&(other.point, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign < 0 { by_size.reverse() } else { by_size })
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn split_sign(text: &str) -> (i8, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

pub(super) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
