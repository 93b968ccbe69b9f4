#ifndef TFS_CC_BASE_CPUS_H_
#define TFS_CC_BASE_CPUS_H_

namespace tfs {

// How many CPUs the process may use, by its affinity and its container's quota. At least 1.
int AvailableCpus();

}  // namespace tfs

#endif  // TFS_CC_BASE_CPUS_H_
