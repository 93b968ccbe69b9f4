#include "cc/view/base_rows.h"

namespace tfs {
namespace {

// The most that is kept, or else one row.
constexpr double kKeptBytes = 256 << 20;

}  // namespace

// It never waits for the mutex, which may stay locked for ever in a forked child.
Status LongRows::Get(int64_t number, double bytes, std::shared_ptr<const Row>* row) {
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    for (auto kept = rows_.begin(); kept != rows_.end(); ++kept) {
      if ((*kept)->number != number) continue;
      rows_.splice(rows_.begin(), rows_, kept);
      *row = *kept;
      return {};
    }
  }
  const auto fresh = std::make_shared<Row>(base_, recipe_);
  fresh->number = number;
  fresh->bytes = bytes;
  fresh->found.Start(1);
  TFS_RETURN_IF_ERROR(fresh->pass.ReadRows(&number, 1, fresh->found, &fresh->held));
  fresh->found.MarkLists();
  *row = fresh;
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    rows_.remove_if([&](const auto& kept) {
      return kept->number == number || (bytes += kept->bytes) > kKeptBytes;
    });
    rows_.push_front(fresh);
  }
  return {};
}

}  // namespace tfs
