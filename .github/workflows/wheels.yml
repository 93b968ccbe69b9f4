# Builds and tests the three wheels, and keeps them as artifacts. It publishes nothing.
#
# This workflow has not been run. It passes actionlint, and cibuildwheel accepts its options.
name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheel:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - platform: manylinux_x86_64
            runner: ubuntu-24.04
          - platform: manylinux_aarch64
            runner: ubuntu-24.04-arm
          - platform: macosx_arm64
            runner: macos-15
            # These tests observe the library by means that only Linux has.
            tests: >-
              not (keeps_its_rights_and_attributes or sync_waits_for_every_file or failed_sync
              or cpu_count or leave_no_descriptors or the_systems_zlib)

    env:
      # The libraries do not link to Python, so one wheel serves every version.
      CIBW_BUILD: cp312-${{ matrix.platform }}
      CIBW_MANYLINUX_X86_64_IMAGE: manylinux_2_28
      CIBW_MANYLINUX_AARCH64_IMAGE: manylinux_2_28
      CIBW_BEFORE_ALL_LINUX: dnf install -y zlib-devel
      CIBW_ENVIRONMENT_LINUX: LDFLAGS=-s
      CIBW_ENVIRONMENT_MACOS: MACOSX_DEPLOYMENT_TARGET=12.0
      # TensorFlow has loaded its own libraries by the time that ours needs them.
      CIBW_REPAIR_WHEEL_COMMAND_LINUX: >-
        auditwheel repair --exclude 'libtensorflow_*.so.2' --wheel-dir {dest_dir} {wheel}

      CIBW_TEST_EXTRAS: tensorflow,audio
      CIBW_TEST_REQUIRES: pytest hypothesis pandas polars scipy
      CIBW_TEST_ENVIRONMENT: TFS_TEST_EXAMPLES=20 TF_CPP_MIN_LOG_LEVEL=2
      CIBW_TEST_COMMAND: >-
        python -m pytest -q -m 'not heavy' -k '${{ matrix.tests }}'
        {project}/tests/test_system.py
        {project}/tests/test_exact_casts.py
        {project}/tests/test_serialize.py
        {project}/tests/test_structures.py
        {project}/tests/test_properties.py
        {project}/tests/test_stored.py
        {project}/tests/test_write.py
        {project}/tests/test_commit.py
        {project}/tests/test_deflate.py
        {project}/tests/test_read.py
        {project}/tests/test_reader.py
        {project}/tests/test_views.py
        {project}/tests/test_audio.py

    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install cibuildwheel==4.4.0
      - run: python -m cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: wheelhouse/*.whl
          if-no-files-found: error
