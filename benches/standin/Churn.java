// As churn.c, with Java's threads. They wait for each other, or a burst would not be one.

import java.util.concurrent.Semaphore;

public class Churn {
    public static void main(String[] arguments) throws Exception {
        int atOnce = Integer.parseInt(arguments[0]), rounds = Integer.parseInt(arguments[1]);
        var threads = new Thread[atOnce];
        var allStarted = new Semaphore(0);
        long start = 0;
        for (int round = 0; round <= rounds; round++) {
            if (round == 1) start = System.nanoTime();
            for (int i = 0; i < atOnce; i++) (threads[i] = new Thread(allStarted::acquireUninterruptibly)).start();
            allStarted.release(atOnce);
            for (var thread : threads) thread.join();
        }
        System.out.println((System.nanoTime() - start) / 1e3 / atOnce / rounds);
    }
}
