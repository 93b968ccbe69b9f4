#include "cc/base/block_pool.h"

#include <algorithm>
#include <new>
#include <utility>

namespace tfs {
namespace {

// Rounds up by at most an eighth, so that batches of varying size can share blocks.
size_t CapacityFor(size_t bytes) {
  const size_t unit = size_t{1} << (63 - __builtin_clzll(bytes / 8 | BlockPool::kAlignment));
  return (std::max<size_t>(bytes, 1) + unit - 1) / unit * unit;
}

}  // namespace

BlockPool::Block BlockPool::Take(size_t bytes) {
  const size_t capacity = CapacityFor(bytes);
  Header* header;
  {
    const std::lock_guard lock(mutex_);
    // This makes the entry, so that giving the block back cannot fail.
    Header*& last = idle_[capacity];
    header = last;
    if (header != nullptr) {
      last = header->next_idle;
      idle_bytes_ -= capacity;
    }
  }
  if (header == nullptr) {
    void* const memory = operator new(sizeof(Header) + capacity, std::align_val_t{kAlignment});
    header = new (memory) Header{weak_from_this(), capacity, nullptr};
  }
  return Block(reinterpret_cast<char*>(header + 1));
}

void BlockPool::GiveBack::operator()(char* data) const {
  Header* const header = reinterpret_cast<Header*>(data) - 1;
  const std::shared_ptr<BlockPool> pool = header->pool.lock();
  if (pool == nullptr || !pool->Keep(header)) Free(header);
}

bool BlockPool::Keep(Header* header) {
  if (header->capacity > most_idle_bytes_) return false;
  const std::lock_guard lock(mutex_);
  // What is there may be of sizes that nobody asks for any more.
  if (idle_bytes_ + header->capacity > most_idle_bytes_) FreeIdle();
  header->next_idle = std::exchange(idle_[header->capacity], header);
  idle_bytes_ += header->capacity;
  return true;
}

void BlockPool::Free(Header* header) {
  header->~Header();
  operator delete(header, std::align_val_t{kAlignment});
}

void BlockPool::FreeIdle() {
  for (auto& [capacity, last] : idle_) {
    while (last != nullptr) Free(std::exchange(last, last->next_idle));
  }
  idle_bytes_ = 0;
}

}  // namespace tfs
