/* For LD_PRELOAD: /dev/video9998 is a webcam that gives a few grey frames each time it is opened,
   and then falls silent. Only the driver is replaced, so FFmpeg's own V4L2 code reads it. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WIDTH = 64, HEIGHT = 48, BYTES = WIDTH * HEIGHT * 2, BUFFERS = 8, FRAMES = 5 };

static int device = -1, waits, given;

static int opened(const char *path, int flags, int mode) {
  if (strcmp(path, "/dev/video9998")) return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
  char grey[BYTES];
  memset(grey, 128, BYTES);
  device = memfd_create("webcam", 0), waits = !(flags & O_NONBLOCK), given = 0;
  return write(device, grey, BYTES) == BYTES ? device : -1;
}

static int failing(int cause) { return errno = cause, -1; }

static int answer(int file, unsigned long request, void *data) {
  if (file != device || _IOC_TYPE(request) != 'V') return syscall(SYS_ioctl, file, request, data);
  struct v4l2_buffer *buffer = data;
  switch ((unsigned)request) {
  case VIDIOC_QUERYCAP:
    ((struct v4l2_capability *)data)->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
    return 0;
  case VIDIOC_G_INPUT:
    return *(int *)data = 0;
  case VIDIOC_G_FMT:
  case VIDIOC_S_FMT:
    ((struct v4l2_format *)data)->fmt.pix =
        (struct v4l2_pix_format){WIDTH, HEIGHT, V4L2_PIX_FMT_YUYV, V4L2_FIELD_NONE};
    return 0;
  case VIDIOC_G_PARM:
    ((struct v4l2_streamparm *)data)->parm.capture.timeperframe = (struct v4l2_fract){1, 30};
    return 0;
  case VIDIOC_REQBUFS:
    ((struct v4l2_requestbuffers *)data)->count = BUFFERS;
    return 0;
  case VIDIOC_QUERYBUF:
    buffer->length = BYTES, buffer->m.offset = 0;
    return 0;
  case VIDIOC_DQBUF:
    while (given == FRAMES && waits) pause();
    if (given == FRAMES) return failing(EAGAIN);
    buffer->index = given, buffer->bytesused = BYTES, buffer->timestamp.tv_usec = 33333 * given++;
    return 0;
  case VIDIOC_ENUMINPUT:
  case VIDIOC_QBUF:
  case VIDIOC_STREAMON:
  case VIDIOC_STREAMOFF:
    return 0;
  }
  return failing(ENOTTY);
}

int open(const char *, int, ...) __attribute__((alias("opened")));
int open64(const char *, int, ...) __attribute__((alias("opened")));
int ioctl(int, unsigned long, ...) __attribute__((alias("answer")));
