#include "cc/read/grouping.h"

#include <algorithm>

#include "cc/base/random.h"

namespace tfs {
namespace {

// With so many batches in a pool, even log-normal lengths leave only a few percent of padding.
constexpr int64_t kPoolBatches = 2048;
// A pool's first batch waits until the lengths of all its rows have been looked up.
constexpr int64_t kMostPoolRows = 4 << 20;
// Lengths that differ by less than one part in this may change places, so batches differ by epoch.
constexpr uint64_t kNoiseParts = 64;
constexpr int kNoiseBits = 24;
// Where lengths lie far apart, it takes a shuffle of at least so many rows around each cut.
constexpr int64_t kMinBlurredRows = 8;

enum Key : uint64_t { kNoise, kRest, kGroupCuts, kPoolCuts, kShares, kBatches };

int64_t GroupsInPool(const Grouping::Sizes& sizes) {
  const int64_t most = kMostPoolRows / sizes.group_batches / sizes.batch;
  return std::max<int64_t>(std::min(DivideUp(kPoolBatches, sizes.group_batches), most), 1);
}

}  // namespace

Grouping::Grouping(const Sizes& sizes, uint64_t key, Draw draw)
    : total_(sizes.total),
      batch_(sizes.batch),
      num_batches_(total_ / batch_),
      num_groups_(std::max<int64_t>(DivideUp(num_batches_, sizes.group_batches), 1)),
      pooled_rows_(num_groups_ == 1 ? 0 : sizes.pooled_batches * batch_),
      num_pools_(std::max<int64_t>(num_groups_ / GroupsInPool(sizes), 1)),
      key_(key),
      draw_(std::move(draw)) {}

int64_t Grouping::NumberAt(int64_t position) const {
  const int64_t batch = position / batch_;
  return batch < num_batches_ ? PartHolding(num_batches_, batch, num_groups_) : num_groups_ - 1;
}

// The last group also has the rows that fill no batch.
Range Grouping::PositionsOf(int64_t group) const {
  const Range batches = PartOf(num_batches_, group, num_groups_);
  return {batches.begin * batch_, group == num_groups_ - 1 ? total_ : batches.end * batch_};
}

// Returns what the shuffle draws for a group. The rows that go to the pool come last.
Grouping::Items Grouping::ItemsOf(int64_t group) const {
  const Range draws = PositionsOf(group);
  const uint64_t stream = Derive(key_, kNoise);
  Items items;
  items.reserve(draws.size());
  for (const auto [row, length] : draw_(draws)) {
    const int64_t draw = draws.begin + items.size();
    const uint64_t factor = (kNoiseParts << kNoiseBits) + (Mix(stream + draw) >> (64 - kNoiseBits));
    items.push_back({(length + uint64_t{1}) * factor, draw, row});
  }
  std::nth_element(items.begin(), items.end() - pooled_rows_, items.end());
  return items;
}

// Lets neighbouring batches trade some of their rows.
void Grouping::Blur(uint64_t key, Items* sorted) const {
  const int64_t width = std::min(batch_, std::max(batch_ / 4, kMinBlurredRows));
  for (size_t cut = batch_; cut < sorted->size(); cut += batch_) {
    Shuffle(Derive(key, cut), sorted->data() + cut - width / 2, width);
  }
}

void Grouping::AddShareOfPool(int64_t group, Items* items) const {
  const int64_t pool = PartHolding(num_groups_, group, num_pools_);
  const Range groups = PartOf(num_groups_, pool, num_pools_);
  const std::lock_guard lock(mutex_);
  if (kept_pool_ != pool) {
    Items longest;
    for (int64_t member = groups.begin; member < groups.end; ++member) {
      const Items own = ItemsOf(member);
      longest.insert(longest.end(), own.end() - pooled_rows_, own.end());
    }
    std::sort(longest.begin(), longest.end());
    Blur(Derive(Derive(key_, kPoolCuts), pool), &longest);
    kept_ = std::move(longest);
    kept_pool_ = pool;
  }
  const int64_t share = pooled_rows_ / batch_;
  for (int64_t i = 0; i < share; ++i) {
    const int64_t batch = Permute(Derive(Derive(key_, kShares), pool), groups.size() * share,
                                  (group - groups.begin) * share + i);
    items->insert(items->end(), kept_.begin() + batch * batch_,
                  kept_.begin() + (batch + 1) * batch_);
  }
}

std::vector<int64_t> Grouping::RowsOf(Range positions) const {
  const int64_t group = NumberAt(positions.begin), count = positions.size() / batch_;
  Items items = ItemsOf(group);
  items.resize(items.size() - pooled_rows_);
  std::sort(items.begin(), items.end());

  // The short last batch may be dropped, so it has another length in each epoch.
  const int64_t rest_size = positions.size() % batch_;
  const auto first = items.begin() + Below(Derive(key_, kRest), items.size() - rest_size + 1);
  const Items rest(first, first + rest_size);
  items.erase(first, first + rest_size);

  Blur(Derive(Derive(key_, kGroupCuts), group), &items);
  if (pooled_rows_ != 0) AddShareOfPool(group, &items);

  std::vector<int64_t> rows;
  rows.reserve(positions.size());
  const uint64_t key = Derive(Derive(key_, kBatches), group);
  for (int64_t i = 0; i < count; ++i) {
    const auto batch = items.begin() + Permute(key, count, i) * batch_;
    // Workers cut a batch in this order, so each keeps to about the same blocks of the group.
    std::sort(batch, batch + batch_, [](const Item& a, const Item& b) { return a.draw < b.draw; });
    for (auto item = batch; item != batch + batch_; ++item) rows.push_back(item->row);
  }
  for (const Item& item : rest) rows.push_back(item.row);
  return rows;
}

}  // namespace tfs
