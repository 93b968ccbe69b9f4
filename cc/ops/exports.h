#ifndef TFS_CC_OPS_EXPORTS_H_
#define TFS_CC_OPS_EXPORTS_H_

// Marks a function that the package's Python calls through ctypes. None of them is public API.
#define TFS_EXPORT extern "C" __attribute__((visibility("default")))

#endif  // TFS_CC_OPS_EXPORTS_H_
