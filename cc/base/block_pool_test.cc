#include "cc/base/block_pool.h"

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <string_view>
#include <thread>
#include <vector>

namespace tfs {
namespace {

TEST(BlockPool, ABlockComesBackForASimilarSize) {
  const auto pool = std::make_shared<BlockPool>(1 << 20);
  BlockPool::Block block = pool->Take(100'000);
  std::strcpy(block.get(), "used before");
  block.reset();
  EXPECT_STREQ(pool->Take(100'100).get(), "used before");
}

TEST(BlockPool, ABlockMayOutliveThePool) {
  const BlockPool::Block block = std::make_shared<BlockPool>(1 << 20)->Take(10);
  EXPECT_STREQ(std::strcpy(block.get(), "still own"), "still own");
}

TEST(BlockPool, BlocksAreAlignedAndNeverShared) {
  const auto pool = std::make_shared<BlockPool>(20'000);
  std::vector<std::thread> threads;
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int i = 0; i < 2000; ++i) {
        const size_t size = random() % (size_t{1} << random() % 16);
        const BlockPool::Block blocks[] = {pool->Take(size), pool->Take(size)};
        for (const int which : {0, 1}) std::memset(blocks[which].get(), 2 * seed + which, size);
        for (const int which : {0, 1}) {
          const std::string_view bytes(blocks[which].get(), size);
          ASSERT_EQ(reinterpret_cast<uintptr_t>(bytes.data()) % BlockPool::kAlignment, 0u);
          ASSERT_EQ(bytes.find_first_not_of(2 * seed + which), bytes.npos);
        }
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace tfs
