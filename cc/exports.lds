{
  global: tfs_*;
  local: *;
};
