#include <gmock/gmock.h>

#include <cstdlib>

// Each test is a process, and LibTorch's static destructors would take a third of a short one's time.
int main(int argc, char** argv) {
  ::testing::InitGoogleMock(&argc, argv);
  const int code = RUN_ALL_TESTS();
  std::fflush(nullptr);
  std::_Exit(code);
}
