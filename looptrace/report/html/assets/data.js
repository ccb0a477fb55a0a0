// What Python put into the page. Times are nanoseconds since the run began, except in the summary.
export const data = JSON.parse(document.getElementById("data").textContent);
