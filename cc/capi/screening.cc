// Quick looks at the text of JSON and CSV files. They parse nothing, and only single out what needs
// the exact rules, which are in Python.

#include <algorithm>
#include <cstring>
#include <string_view>

#include "cc/base/decimal.h"
#include "cc/base/row_ends.h"
#include "cc/capi/exports.h"

namespace tfs {
namespace {

bool IsOneOf(char c, std::string_view characters) { return characters.find(c) != characters.npos; }

// Cells of one kind fit the same readings. A number's kind is the sum of its traits.
enum CellKind {
  kNegative = 1,
  kBelowOne = 2,
  kFraction = 4,
  kLikeThousands = 8,  // As 1.250 is.
  kLikeInteger = 16,   // As 7.0 is.
  kExponent = 32,
  kPastFloat64 = 64,  // An integer above 2^53.
  kRoundedAsFloat = 128,
  kEmpty = 256,
  kWords,
  kOther,
};

// The bytes up to `readable` may be looked at.
int KindOfNumber(std::string_view cell, const char* readable) {
  const bool is_negative = cell[0] == '-';
  const char* const first = cell.data() + is_negative;
  const char* const end = cell.data() + cell.size();
  const Decimal number(first, end, readable);
  if (number.end != end || number.whole_digits == 0) return kOther;
  if (*first == '0' && number.whole_digits > 1) return kOther;
  int kind = (is_negative ? kNegative : 0) + (*first == '0' ? kBelowOne : 0);
  if (!number.is_short()) {
    const auto [significant, value] = number.digits();
    if (number.is_integer()) {
      if (significant > 19 || value >> 63 != 0) return kOther;
      if (value <= uint64_t{1} << 53) return kind;
      const bool is_kept = static_cast<uint64_t>(static_cast<double>(value)) == value;
      return kind + kPastFloat64 + (is_kept ? 0 : kRoundedAsFloat);
    }
    if (significant + number.exponent() > 15 || !number.SurelyFitsFloat64()) return kOther;
  }
  if (number.has_exponent) kind += kExponent;
  if (number.fraction_digits == 0) return kind;
  const std::string_view fraction(first + number.whole_digits + 1, number.fraction_digits);
  if (fraction.size() == 3 && number.whole_digits <= 3) kind += kLikeThousands;
  if (fraction == "0" || fraction == "00") kind += kLikeInteger;
  return kind + kFraction;
}

// No number, date or other reading has more than 16 letters, or without a digit more than 8.
bool IsWords(std::string_view cell) {
  int letters = 0;
  bool has_digit = false;
  for (const uint8_t byte : cell) {
    // Each character that begins with these bytes is Cyrillic or Chinese.
    const bool is_other_letter = byte == 0xD0 || byte == 0xD1 || (byte >= 0xE5 && byte <= 0xE9);
    letters += is_other_letter || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
    has_digit |= IsDigit(byte);
    if (letters > 16) return true;
  }
  return letters > 8 && !has_digit;
}

}  // namespace

// Finds JSON's numbers that a float64 may change, and -0, which is an integer with no sign. It also
// finds their like inside strings. Gives where up to `most` start and end, and returns their count.
TFS_EXPORT int64_t tfs_doubtful_numbers(const char* text, int64_t size, int64_t* bounds,
                                        int64_t most) {
  const char* const end = text + size;
  int64_t count = 0;
  for (const char* in = text; count < most && (in = Next<true>(in, end, end)) != end;) {
    const Decimal number(in, end, end);
    const char* const first = in - (in != text && in[-1] == '-');
    const bool is_sure = number.is_integer() ? *in != '0' || first == in
                                             : number.is_short() || number.SurelyFitsFloat64();
    in = number.end;
    if (is_sure || first == text || in == end) continue;
    if (!IsOneOf(first[-1], ":[, \t\r\n") || !IsOneOf(*in, "}], \t\r\n")) continue;
    bounds[2 * count] = first - text;
    bounds[2 * count++ + 1] = in - text;
  }
  return count;
}

// Counts the line ends of any kind, and those of them that a brace follows.
TFS_EXPORT void tfs_count_lines(const char* text, int64_t size, int64_t* counts) {
  const std::string_view all(text, size);
  counts[0] = counts[1] = 0;
  for (const char line_end : {'\n', '\r'}) {
    for (size_t at = 0; (at = all.find(line_end, at)) != all.npos;) {
      const char next = ++at == all.size() ? 0 : all[at];
      counts[0] += line_end == '\n' || next != '\n';
      counts[1] += next == '{';
    }
  }
}

// Finds the line ends of CSV text that lie outside quotes, and returns their count. `ends` has room
// for one at each byte.
TFS_EXPORT int64_t tfs_row_ends(const char* text, int64_t size, const char* delimiter,
                                const char* quote, const char* escape, const char* comment,
                                int32_t* ends, bool* is_regular) {
  RowEnds rows({text, static_cast<size_t>(size)}, {delimiter, quote, escape, comment});
  int64_t count = 0;
  while (const size_t end = rows.Next()) ends[count++] = end;
  *is_regular = rows.is_regular();
  return count;
}

// Sorts the cells of a CSV column into kinds. It counts each kind, and finds its first cell,
// which can stand for the others. It lists the cells of no kind, and returns their count.
TFS_EXPORT int64_t tfs_sort_cells(const char* text, const int32_t* offsets, int64_t count,
                                  int64_t* counts, int64_t* firsts, int32_t* others) {
  int64_t num_others = 0;
  for (int64_t i = 0; i < count; ++i) {
    const std::string_view cell(text + offsets[i], offsets[i + 1] - offsets[i]);
    int kind = cell.empty() ? kEmpty : KindOfNumber(cell, text + offsets[count]);
    if (kind == kOther && IsWords(cell)) kind = kWords;
    if (kind == kOther) {
      others[num_others++] = i;
    } else if (counts[kind]++ == 0) {
      firsts[kind] = i;
    }
  }
  return num_others;
}

}  // namespace tfs
