// Requests that the page makes by itself. One that hangs counts as failed.
const PATIENCE_MS = 8000;

export async function ask(address, body) {
  const lost = document.getElementById("lost");
  try {
    const response = await fetch(address, {
      method: body ? "POST" : "GET",
      body,
      headers: { "X-Background": "1" },
      keepalive: !!body && body.toString().length < 30_000, // browsers refuse more on a closing page
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    const text = await response.text();
    lost.hidden = response.status < 500;
    return { status: response.status, text };
  } catch {
    lost.hidden = false;
    return { status: 503, text: "" };
  }
}
