/** The program that `rawthread explain java` watches. This is Java 8. */
public class Hello implements Runnable {
    public static void main(String[] arguments) throws Exception {
        Thread thread = new Thread(new Hello(), "hello");
        // Say that we are ready, and wait for the tracer.
        System.out.println("ready " + System.getProperty("java.vm.name") + " " + System.getProperty("java.version"));
        System.in.read();
        thread.start();
        thread.join();
        Runtime.getRuntime().halt(0);
    }

    public void run() {
        // Any system call will do: the tracer looks at the stack when it sees one.
        Thread.yield();
    }
}
