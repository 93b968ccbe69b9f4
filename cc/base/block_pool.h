#ifndef TFS_CC_BASE_BLOCK_POOL_H_
#define TFS_CC_BASE_BLOCK_POOL_H_

#include <cstddef>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace tfs {

// Lends out memory, and keeps some of what comes back. Fresh memory costs a page fault for every
// 4 KiB, and malloc gives back to the system what one thread takes and another frees.
//
// It is safe from any thread, and must be owned by a shared_ptr. A block may outlive it.
class BlockPool : public std::enable_shared_from_this<BlockPool> {
 public:
  static constexpr size_t kAlignment = 64;

  struct GiveBack {
    void operator()(char* data) const;
  };
  using Block = std::unique_ptr<char[], GiveBack>;

  explicit BlockPool(size_t most_idle_bytes) : most_idle_bytes_(most_idle_bytes) {}
  ~BlockPool() { FreeIdle(); }

  Block Take(size_t bytes);

 private:
  // It lies in front of each block.
  struct alignas(kAlignment) Header {
    std::weak_ptr<BlockPool> pool;
    size_t capacity;
    Header* next_idle;
  };

  static void Free(Header* header);
  bool Keep(Header* header);
  void FreeIdle();

  const size_t most_idle_bytes_;
  std::mutex mutex_;
  std::unordered_map<size_t, Header*> idle_;  // By capacity: the block that came back last.
  size_t idle_bytes_ = 0;
};

}  // namespace tfs

#endif  // TFS_CC_BASE_BLOCK_POOL_H_
