// Plays and pauses all clips at once. They start paused for those who ask for less motion.

const calm = matchMedia("(prefers-reduced-motion: reduce)");
const buttons = document.querySelectorAll("button.motion");

function play(isPlaying) {
  document.body.classList.toggle("playing", isPlaying);
  for (const button of buttons) button.textContent = isPlaying ? "Pause clips" : "Play clips";
}

for (const button of buttons) {
  button.onclick = () => play(!document.body.classList.contains("playing"));
}
calm.onchange = () => play(!calm.matches);
play(!calm.matches);
