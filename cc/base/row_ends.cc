#include "cc/base/row_ends.h"

#include <algorithm>

namespace tfs {
namespace {

constexpr size_t kNone = std::string_view::npos;

}  // namespace

size_t RowEnds::Finder::Search(size_t start) {
  if (mark_.empty()) return place_ = kNone;
  return place_ = mark_.size() == 1 ? text_.find(mark_[0], start) : text_.find(mark_, start);
}

RowEnds::RowEnds(std::string_view text, const Marks& marks)
    : text_(text),
      marks_(marks),
      line_feeds_(text, "\n"),
      returns_(text, "\r"),
      quotes_(text, marks.quote),
      escapes_(text, marks.escape == marks.quote ? "" : marks.escape),
      comments_(text, marks.comment) {}

bool RowEnds::BeginsCell(size_t row, size_t at) const {
  const size_t size = marks_.delimiter.size();
  return at == row || (at - row >= size && text_.substr(at - size, size) == marks_.delimiter);
}

size_t RowEnds::AfterQuoted(size_t at) {
  for (size_t quote; (quote = quotes_.From(at)) != kNone;) {
    const size_t escape = escapes_.From(at);
    if (escape > quote) return quote + 1;
    at = escape + 2;
  }
  return kNone;
}

size_t RowEnds::Next() {
  size_t closed = kNone;  // The place after the last closing quote of this row.
  bool is_regular = true;
  for (size_t at = row_;;) {
    const size_t end = std::min(line_feeds_.From(at), returns_.From(at));
    if (end == kNone) return 0;
    const size_t quote = quotes_.From(at);
    if (quote > end || comments_.From(at) < quote) {
      const bool is_return = text_[end] == '\r';
      if (is_return && end + 1 == text_.size()) return 0;
      is_regular_ &= is_regular;
      return row_ = end + 1 + (is_return && text_[end + 1] == '\n');
    }
    // A doubled quote closes the cell and opens it again, and so does "a" "b".
    const bool is_at_edge = quote == closed || BeginsCell(row_, quote);
    const bool opens =
        is_at_edge || (text_[quote - 1] == ' ' && BeginsCell(row_, quote - 1)) ||
        (at == closed && text_.substr(at, quote - at).find(marks_.delimiter) == kNone);
    at = quote + 1;
    if (!opens) continue;
    at = closed = AfterQuoted(at);
    if (closed >= text_.size()) return 0;
    const std::string_view rest = text_.substr(closed);
    is_regular &= is_at_edge && (rest[0] == marks_.quote[0] || rest[0] == '\n' || rest[0] == '\r' ||
                                 rest.substr(0, marks_.delimiter.size()) == marks_.delimiter);
  }
}

}  // namespace tfs
