// Bytes that outlast the page, by key. They are too large for localStorage.

const STORE = "shelf";
let opened;

function open() {
  const request = indexedDB.open("meshd");
  request.onupgradeneeded = () => request.result.createObjectStore(STORE);
  return new Promise((done, fail) => {
    request.onsuccess = () => done(request.result);
    request.onerror = () => fail(request.error);
  });
}

async function transact(mode, ask) {
  const transaction = (await (opened ??= open())).transaction(STORE, mode);
  const request = ask(transaction.objectStore(STORE));
  return new Promise((done, fail) => {
    transaction.oncomplete = () => done(request.result);
    transaction.onabort = () => fail(transaction.error);
  });
}

export const get = (key) => transact("readonly", (store) => store.get(key));
export const put = (key, value) => transact("readwrite", (store) => store.put(value, key));
export const remove = (key) => transact("readwrite", (store) => store.delete(key));
