// Workers that overflow their stacks, use libuv's pool, and answer.

const { Worker, isMainThread, parentPort, workerData } = require('worker_threads');

if (isMainThread) {
  const answers = [1, 2, 3].map((workerData) =>
    new Promise((resolve) => new Worker(__filename, { workerData }).on('message', resolve)));
  Promise.all(answers).then((all) => console.log(all.join('\n')));
} else {
  const recurse = () => recurse() + 1;
  try {
    recurse();
  } catch (error) {
    require('crypto').pbkdf2('text', 'salt', workerData, 8, 'sha256', (_, key) =>
      parentPort.postMessage(`${error.name} ${key.toString('hex')}`));
  }
}
