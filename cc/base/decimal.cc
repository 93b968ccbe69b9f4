#include "cc/base/decimal.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace tfs {
namespace {

__extension__ using Wide = unsigned __int128;

constexpr auto kPowersOfFive = [] {
  std::array<uint64_t, 28> powers = {1};
  for (size_t i = 1; i < powers.size(); ++i) powers[i] = 5 * powers[i - 1];
  return powers;
}();

int BitsIn(uint64_t number) { return 64 - __builtin_clzll(number); }

}  // namespace

bool Decimal::SurelyFitsFloat64() const {
  const auto [significant, value] = digits();
  const int64_t power = exponent();
  if (significant <= 15) return std::abs(power) < 280;
  if (significant > 19 || power >= 0 || -power >= int64_t{kPowersOfFive.size()}) return false;
  // The number is value / fives, times a power of two. Shifted so, that quotient has 53 bits, and
  // its remainder is the distance to a float64, where the last digit counts 2^shift.
  const uint64_t fives = kPowersOfFive[-power];
  int shift = 53 + BitsIn(fives) - BitsIn(value);
  if (shift < 2) return false;
  if (Wide{value} << shift >= Wide{fives} << 53) --shift;
  const uint64_t remainder = (Wide{value} << shift) % fives;
  return std::min(remainder, fives - remainder) < Wide{1} << (shift - 1);
}

Decimal::Digits Decimal::digits() const {
  Digits digits;
  const char* const last = first + whole_digits + (fraction_digits ? fraction_digits + 1 : 0);
  for (const char* in = first; in != last; ++in) {
    if (*in == '.' || (*in == '0' && digits.significant == 0)) continue;
    digits.value = 10 * digits.value + (*in - '0');
    ++digits.significant;
  }
  return digits;
}

void Decimal::TakeExponent(const char* limit) {
  const bool is_negative = end[1] == '-';
  for (const char* at = end + 1 + (is_negative || end[1] == '+'); at != limit && IsDigit(*at);) {
    stated_exponent = std::min<int64_t>(10 * stated_exponent + (*at - '0'), int64_t{1} << 40);
    has_exponent = true;
    end = ++at;
  }
  if (is_negative) stated_exponent = -stated_exponent;
}

}  // namespace tfs
