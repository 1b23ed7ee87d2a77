# llama-cpp-python insists on a library of helpers that it never loads, and that is slow to build.
set(LLAMA_BUILD_COMMON OFF)
