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

// Returns how many digits it has added to the number.
int64_t TakeDigits(const char*& in, const char* end, Decimal& number) {
  const char* const first = in;
  while (number.significant == 0 && in != end && *in == '0') ++in;
  const char* const first_significant = in;
  uint64_t digits = number.digits;
  for (; in != end && IsDigit(*in); ++in) digits = 10 * digits + (*in - '0');
  number.digits = digits;
  number.significant += in - first_significant;
  return in - first;
}

}  // namespace

bool Decimal::SurelyFitsFloat64() const {
  if (significant <= 15) return std::abs(exponent) < 280;
  if (significant > 19 || exponent >= 0 || -exponent >= int64_t{kPowersOfFive.size()}) return false;
  // The number is digits / fives, times a power of two. Shifted so, that quotient has 53 bits, and
  // its remainder is the distance to a float64, where the last digit counts 2^shift.
  const uint64_t fives = kPowersOfFive[-exponent];
  int shift = 53 + BitsIn(fives) - BitsIn(digits);
  if (shift < 2) return false;
  if (Wide{digits} << shift >= Wide{fives} << 53) --shift;
  const uint64_t remainder = (Wide{digits} << shift) % fives;
  return std::min(remainder, fives - remainder) < Wide{1} << (shift - 1);
}

Decimal ReadDecimal(const char* in, const char* end) {
  Decimal number;
  number.whole_digits = TakeDigits(in, end, number);
  if (end - in > 1 && *in == '.' && IsDigit(in[1])) {
    number.fraction_digits = TakeDigits(++in, end, number);
  }
  if (end - in > 1 && (*in == 'e' || *in == 'E')) {
    const bool is_negative = in[1] == '-';
    for (const char* at = in + 1 + (is_negative || in[1] == '+'); at != end && IsDigit(*at);) {
      number.exponent = std::min<int64_t>(10 * number.exponent + (*at - '0'), int64_t{1} << 40);
      number.has_exponent = true;
      in = ++at;
    }
    if (is_negative) number.exponent = -number.exponent;
  }
  number.exponent -= number.fraction_digits;
  number.end = in;
  return number;
}

}  // namespace tfs
