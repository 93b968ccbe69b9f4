#include "cc/read/weigh.h"

namespace tfs {
namespace {

// Rising rows that lie this close together are weighed as a share of all the rows between them.
constexpr int64_t kNearRows = 4096;

}  // namespace

void ForeseeRow(const Records& set, int64_t row) {
  const int64_t place = set.PlaceOf(row);
  set.Foresee({place, place + 1});
}

Weight WeighSelection(const Records& set, const Selection& selection) {
  for (const Range places : selection.places) set.Foresee(places);
  Weight weight;
  int64_t count = 0;
  for (const Range places : selection.places) {
    weight += set.Weigh(places);
    count += places.size();
  }
  if (count > selection.size) weight.own *= static_cast<double>(selection.size) / count;
  return weight;
}

Weight WeighCopies(const Records& set, Range rows) {
  Weight weight;
  if (rows.size() == 0) return weight;
  ForEachFileRun(set, rows, [&](Range places, int64_t, int64_t) { weight += set.Weigh(places); });
  return {weight.own, weight.own, std::min(weight.largest, weight.own), weight.is_even};
}

Weight WeighCopies(const Records& set, const int64_t* rows, size_t count) {
  for (size_t i = 0; set.is_remote() && i < count; ++i) ForeseeRow(set, rows[i]);
  Weight weight;
  for (size_t first = 0, end = 1; first < count; first = end++) {
    while (end < count && rows[end - 1] < rows[end] && rows[end] < rows[first] + kNearRows) ++end;
    const Range around = {rows[first], rows[end - 1] + 1};
    const int64_t near = end - first;
    if (near > set.widest_deal()) {
      Weight all = WeighCopies(set, around);
      if (all.is_even || near == around.size()) {
        all.read = all.own *= static_cast<double>(near) / around.size();
        weight += all;
        continue;
      }
    }
    for (size_t i = first; i < end; ++i) weight += WeighCopies(set, {rows[i], rows[i] + 1});
  }
  return weight;
}

Status ForEachPart(const Records& set, const int64_t* rows, Range numbers, double bytes, Gaps gaps,
                   const PartVisitor& visit) {
  {
    Selection selection = SelectRows(set, rows + numbers.begin, numbers.size(), gaps);
    const Weight weight = WeighSelection(set, selection);
    if (numbers.size() == 1 || weight.Fits(bytes)) {
      return visit(numbers, std::move(selection), weight);
    }
  }
  const int64_t middle = numbers.begin + numbers.size() / 2;
  TFS_RETURN_IF_ERROR(
      ForEachPart(set, rows, {numbers.begin, middle}, bytes, Gaps::kWeighed, visit));
  return ForEachPart(set, rows, {middle, numbers.end}, bytes, Gaps::kWeighed, visit);
}

}  // namespace tfs
