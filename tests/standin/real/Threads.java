// Overflows stacks, collects garbage, and has 1,000 threads alive at once.

import java.util.ArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;

public class Threads {
    static int recurse(int depth) {
        return recurse(depth + 1) + 1;
    }

    public static void main(String[] arguments) throws Exception {
        var overflows = new AtomicLong();
        // One after the other, so that each gets the stack that the last one overflowed.
        for (int i = 0; i < 5; i++) {
            var thread = new Thread(() -> {
                try {
                    recurse(0);
                } catch (StackOverflowError error) {
                    overflows.incrementAndGet();
                }
            });
            thread.start();
            thread.join();
        }

        var sum = new AtomicLong();
        var alive = new CountDownLatch(1000);
        var collected = new CountDownLatch(1);
        var threads = new ArrayList<Thread>();
        for (int i = 0; i < 1000; i++) {
            int number = i;
            threads.add(new Thread(() -> {
                var onlyOnThisStack = new int[] {number};
                alive.countDown();
                try {
                    collected.await();
                } catch (InterruptedException error) {
                    return;
                }
                sum.addAndGet(onlyOnThisStack[0]);
            }));
        }
        threads.forEach(Thread::start);
        alive.await();
        System.gc();
        collected.countDown();
        for (var thread : threads) thread.join();
        System.out.println(overflows + " overflows, sum " + sum);
    }
}
