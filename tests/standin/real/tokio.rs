//! Workers, and a pool of blocking threads that come and go. `.ci/real-programs` builds it.

use std::time::Duration;

use tokio::{runtime, task, time};

fn main() -> std::io::Result<()> {
    let mut builder = runtime::Builder::new_multi_thread();
    builder.worker_threads(4).thread_keep_alive(Duration::from_millis(1)).enable_time();
    let sum = builder.build()?.block_on(async {
        let tasks = (0..200u64).map(|number| {
            task::spawn(async move {
                time::sleep(Duration::from_millis(number % 20 * 5)).await;
                task::spawn_blocking(move || number * number).await
            })
        });
        let mut sum = 0;
        for task in tasks.collect::<Vec<_>>() {
            sum += task.await??;
        }
        Ok::<_, std::io::Error>(sum)
    })?;
    println!("{sum}");
    Ok(())
}
