const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const day = { day: "numeric", month: "short" };
const formats = {}; // making one is slow

function inWords(date, ago) {
  const now = new Date();
  const minutes = Math.floor((now - date) / 60_000);
  if (ago && minutes < 1) return "just now";
  if (ago && minutes < 60) return `${minutes} min ago`;
  if (ago && minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  const options = {
    ...(date.getFullYear() !== now.getFullYear() && { year: "numeric" }),
    ...(date.toDateString() !== now.toDateString() && day),
    ...(!ago && clock),
  };
  return (formats[Object.keys(options)] ??= new Intl.DateTimeFormat("en", options)).format(date);
}

export function showTimes(root = document) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = inWords(new Date(time.dateTime), "ago" in time.dataset);
  }
}
