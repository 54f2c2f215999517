// What cannot be undone asks first.

const dialog = document.getElementById("confirm");
const yes = document.getElementById("confirm-yes");
let asker = null;

// Resolves to whether the person agrees to the control's `data-confirm`.
export function confirmed(control) {
  asker = control;
  document.getElementById("confirm-text").textContent = control.dataset.confirm;
  yes.textContent = `Yes, ${control.textContent.toLowerCase()}`;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((done) => (dialog.onclose = () => done(dialog.returnValue === "yes")));
}

yes.onclick = () => dialog.close("yes");
document.getElementById("confirm-no").onclick = () => dialog.close();

// The question goes with the control that asked it.
addEventListener("patched", () => asker?.isConnected || dialog.close());
