"""A source and its consumer, joined as `in_order` joins them."""


class Reader:
    """Submits a frame only when its result has a place, and reads results in order."""

    def __init__(self, initializer, workload):
        self.places = 2 * workload.window + 1
        self.unread = {}
        self.frames_read = 0
        self._initializer = initializer
        self._workload = workload
        self._submitted = 0
        self._is_busy = False

    def feed(self):
        frames = self._workload.frames
        while self._submitted < min(self.frames_read + self.places, len(frames)):
            self._initializer.after(0, self._initializer.submit, self._submitted)
            self._submitted += 1

    def put(self, number, ending):
        self.unread[number] = ending
        self._read_next()

    def _read_next(self):
        if not self._is_busy and self.frames_read in self.unread:
            self._is_busy = True
            self._initializer.after(self._workload.reading_s, self._finish_reading)

    def _finish_reading(self):
        del self.unread[self.frames_read]
        self.frames_read += 1
        self._is_busy = False
        self.feed()
        self._read_next()
